nonce=$(printf '0%.0s' {1..128})
parse_only "a real chip's report"
run 'hushfire verify-report'
