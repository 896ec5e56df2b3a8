//! The two PVALIDATE loops of our guests, which the simulator knows.

/// Assembly that validates the pages from RSI up to RDI, a range that must not be empty.
///
/// It falls through with EAX zero on success. Any error, and a page that was valid already, leaves
/// EAX nonzero. It changes RAX, RCX, RDX and RSI, and uses the local labels 8 and 9. Reading both
/// ends of each page evicts cache lines that the host may have planted.
#[macro_export]
macro_rules! validate_loop {
    () => {
        "
        xor ecx, ecx
        lea edx, [rcx + 1]
    8:  mov rax, rsi
        pvalidate
        adc eax, ecx
        jnz 9f
        cmp al, [rsi]
        add rsi, 4096
        cmp al, [rsi - 1]
        cmp rsi, rdi
        jb 8b
    9:
        "
    };
}

/// The machine code that follows PVALIDATE in [`validate_loop`].
///
/// Where the simulator finds it, it may validate all of RSI to RDI in one exit, and then set RSI to
/// the last page.
pub const LOOP_TAIL: [u8; 21] = [
    0x11, 0xc8, 0x75, 0x11, 0x3a, 0x06, 0x48, 0x81, 0xc6, 0x00, 0x10, 0x00, 0x00, 0x3a, 0x46, 0xff,
    0x48, 0x39, 0xfe, 0x72, 0xe4,
];

/// As [`validate_loop`], but it rescinds. A page that was not valid leaves EAX nonzero: the host
/// may have put it in the place of one that still is.
#[macro_export]
macro_rules! rescind_loop {
    () => {
        "
        xor ecx, ecx
        xor edx, edx
    8:  mov rax, rsi
        pvalidate
        adc eax, ecx
        jnz 9f
        add rsi, 4096
        cmp rsi, rdi
        jb 8b
    9:
        "
    };
}

/// The machine code that follows PVALIDATE in [`rescind_loop`].
pub const RESCIND_TAIL: [u8; 16] = [
    0x11, 0xc8, 0x75, 0x0c, 0x48, 0x81, 0xc6, 0x00, 0x10, 0x00, 0x00, 0x48, 0x39, 0xfe, 0x72, 0xe9,
];
