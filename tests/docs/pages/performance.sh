run 'cargo xtask bench'
run 'cargo test'
# The page shows a run that finds its image in the cache.
hushfire run examples/hello.py --simulate
run 'hushfire run'
