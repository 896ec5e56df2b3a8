hushfire serve --state node --simulate --no-jail &
await_listener
run 'hushfire key new'
grep -q 'Hello, Ada!' ada.json
