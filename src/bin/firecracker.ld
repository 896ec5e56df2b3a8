/* Linux maps the 64 KiB around each fault, so code that only some VMs run is kept apart from what
   all do. A section is named for its function, and `3aes` is how a symbol spells that crate. */
SECTIONS {
    .text.optional : {
        /* Confidential VMs. */
        *(.text.*hushfire_sev* .text.*hushfire_protocol*)
        *(.text.*hushfire_vmm*confidential* .text.*hushfire_vmm*monitor*)
        *(.text.*4sha2* .text.*3aes* .text.*7aes_gcm* .text.*4p384* .text.*primeorder*)
        /* Backtraces, and what glibc brings along. */
        *(.text._ZN*gimli* .text.*addr2line* .text.*miniz_oxide* .text.*rustc_demangle*)
        *libc.a:*printf*(.text) *libc.a:strto[df]*(.text) *libc.a:strtold*(.text) *libc.a:gconv*(.text)
        *(.text.*smoltcp* .text.*hushfire_virtio*)
        *(.text.*hushfire_vmm*snapshot*)
        *(.text.*hushfire_vmm*3api*)
    }
} INSERT AFTER .text;
