run 'cargo xtask demo'
save '# greet.py' greet.py
run 'hushfire run greet.py'
run 'hushfire image'
