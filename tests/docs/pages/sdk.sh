wheel=$(echo "$programs"/../tmp/wheel/*.whl)
[ -f "$wheel" ] || { skipped '`cargo xtask test` has not built the wheel'; exit; }
python3 -m zipfile --extract "$wheel" .
hushfire serve --state node --simulate --no-jail &
await_listener
save 'import hushfire' example.py
python3 example.py | grep 'Hello, Ada!'
