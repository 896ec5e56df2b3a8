# online
grep -iE '^(numpy|pandas)=' "$root"/{examples/embed,tests/packages}/requirements.txt -h >requirements.txt
echo 'handler = lambda event: "pandas" in __import__("sys").modules' >report.py
run 'hushfire zygote build --requirements'
printed 'hushfire zygote build --requirements' true

unavailable docker 'its daemon'
parse_only 'a container image'
run 'docker save'
