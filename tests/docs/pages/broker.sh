# lab
run 'examples/luks/prepare.sh'
printed 'examples/luks/prepare.sh' 'Only an attested guest can read this.'

key=''
unavailable hushfire-agent 'a real guest'
parse_only "AMD's key service"
run 'hushfire broker key'
