start_node
hash=$(deploy examples/table/table.json)
run 'hushfire invoke'
