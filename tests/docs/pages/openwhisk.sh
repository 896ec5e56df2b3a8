hash=$(printf '0%.0s' {1..64}) auth=user:password
unavailable wsk OpenWhisk
parse_only OpenWhisk
run 'wsk action create'
