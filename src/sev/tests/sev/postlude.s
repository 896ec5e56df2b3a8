# Lets the next guest define the prelude's macros again.
.purgem store
.purgem validate
.purgem request
.purgem register_ghcb
.purgem fill_ghcb
.purgem use_ghcb
.purgem send_batch
.purgem load_gdt
.purgem enter_ring_3
