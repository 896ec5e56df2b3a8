run 'cargo xtask scale'
