ip address add 192.0.2.2 dev lo
provider=$(hushfire key new provider.key --simulate)
broker_key=$(hushfire broker key broker.key --simulate)
echo "{\"version\": 1, \"key_path\": \"broker.key\", \"providers\": [\"$provider\"]}" >broker.json
start_broker 127.0.0.1:4150
hushfire image monitor.bzImage
boot old
boot new
provide old --allow migration --broker http://127.0.0.1:4150 --broker-key "$broker_key"

run '/monitor/migration/send'
printed '/monitor/migration/send' pause_us
