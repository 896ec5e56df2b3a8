serve
run 'hushfire key new'
grep -q 'Hello, Ada!' ada.json
