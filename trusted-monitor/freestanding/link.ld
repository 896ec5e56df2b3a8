/* Lays out every guest binary. The build defines BASE, and GRAIN: how finely permissions are set. */
ENTRY(_start)

PHDRS {
    text PT_LOAD FLAGS(5);
    rodata PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = BASE;
    .text : { KEEP(*(.text.first)) *(.text .text.*) } :text
    . = ALIGN(GRAIN);
    text_end = .;
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got .got.*) } :rodata
    . = ALIGN(GRAIN);
    rodata_end = .;
    .data : { *(.data .data.*) } :data
    .bss : { *(.bss .bss.*) } :data
    image_end = .;
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .note.* .comment) }
}
