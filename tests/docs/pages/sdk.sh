wheel=$(echo "$programs"/../tmp/wheel/*.whl)
[ -f "$wheel" ] || { skipped '`cargo xtask test` has not built the wheel'; exit; }
python3 -m zipfile --extract "$wheel" .
serve
save 'import hushfire' example.py
python3 example.py | grep 'Hello, Ada!'
