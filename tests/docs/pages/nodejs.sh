save '// greet.mjs' greet.mjs
run 'hushfire run'
printed 'hushfire run' Ada
