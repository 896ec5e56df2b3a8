run 'cargo xtask hostile'
