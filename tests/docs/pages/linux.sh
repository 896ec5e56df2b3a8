# What is typed before the shell has started is lost.
run 'cargo run' < <(while echo exit; do sleep 1; done)
printed 'cargo run' 'built-in shell'
run 'configs/linux-bzimage.json'
printed 'configs/linux-bzimage.json' 'Linux 6'
