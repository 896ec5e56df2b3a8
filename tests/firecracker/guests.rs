//! Kernels of a few instructions. Each starts in 64-bit mode with the zero page in RSI.

/// Where a kernel is loaded.
const LOAD_ADDRESS: u64 = 0x100_0000;

/// The machine code of position-independent assembly.
macro_rules! assemble {
    ($($line:expr),+ $(,)?) => {{
        let (start, end): (*const u8, *const u8);
        // SAFETY: The lines are jumped over, and never run here. They lie between the two labels
        // in this program's code, which is readable and never changes.
        unsafe {
            std::arch::asm!(
                "lea {start}, [rip + 88f]", "lea {end}, [rip + 99f]", "jmp 99f",
                "88:", $($line,)+ "99:",
                start = out(reg) start, end = out(reg) end,
            );
            std::slice::from_raw_parts(start, end.addr() - start.addr())
        }
    }};
}

/// Pulls the reset line.
pub fn reset() -> &'static [u8] {
    assemble!("mov al, 0xfe", "out 0x64, al", "2: jmp 2b")
}

/// Halts for ever, as Linux does after `poweroff`.
pub fn halt() -> &'static [u8] {
    assemble!("2: hlt", "jmp 2b")
}

/// Faults with no handler in place.
pub fn triple_fault() -> &'static [u8] {
    assemble!("ud2")
}

/// Prints its command line with the NUL, its initrd and its E820 table, and goes on.
pub fn print_boot_data() -> &'static [u8] {
    assemble!(
        "mov rbx, rsi",
        "mov esi, [rbx + 0x228]",
        "mov ecx, [rbx + 0x238]",
        "inc ecx",
        "call 2f",
        "mov esi, [rbx + 0x218]",
        "mov ecx, [rbx + 0x21c]",
        "call 2f",
        "lea rsi, [rbx + 0x2d0]",
        "movzx ecx, byte ptr [rbx + 0x1e8]",
        "imul ecx, ecx, 20",
        "call 2f",
        "jmp 4f",
        // Prints ECX bytes from RSI, each once the UART's line status says that it is ready.
        "2: jrcxz 3f",
        "mov dx, 0x3fd",
        "in al, dx",
        "cmp al, 0x60",
        "jne 2b",
        "mov dx, 0x3f8",
        "lodsb",
        "out dx, al",
        "dec ecx",
        "jmp 2b",
        "3: ret",
        "4:",
    )
}

/// Goes on once the interrupt controller has seen both the timer and the UART.
pub fn await_interrupts() -> &'static [u8] {
    assemble!(
        // The timer's channel 0, periodic, at about 1 kHz.
        "mov al, 0x34",
        "out 0x43, al",
        "mov al, 4",
        "out 0x40, al",
        "out 0x40, al",
        // The UART's interrupt for an empty transmitter, and a byte to cause it.
        "mov dx, 0x3f9",
        "mov al, 2",
        "out dx, al",
        "dec dx",
        "mov al, '!'",
        "out dx, al",
        // Lines 0 and 4 in the PIC's request register.
        "2: in al, 0x20",
        "and al, 0x11",
        "cmp al, 0x11",
        "jne 2b",
    )
}

/// Goes on once the UART has received Ctrl-C.
pub fn await_ctrl_c() -> &'static [u8] {
    assemble!("mov dx, 0x3f8", "2: in al, dx", "cmp al, 3", "jne 2b")
}

/// Counts on its console for ever, and keeps the count in the UART's scratch register.
pub fn count() -> &'static [u8] {
    assemble!(
        "2: mov dx, 0x3ff",
        "in al, dx",
        "inc al",
        "out dx, al",
        "mov dx, 0x3f8",
        "out dx, al",
        "jmp 2b",
    )
}

/// How many bytes [`remember`] prints in a line.
pub const REMEMBERED_PLACES: usize = 11;

/// Keeps each byte of input in many places, after printing a line of what those held before.
pub fn remember() -> &'static [u8] {
    assemble!(
        // SSE, and the x2APIC.
        "mov rax, cr4",
        "or ah, 2",
        "mov cr4, rax",
        "mov ecx, 0x1b",
        "rdmsr",
        "or ah, 0xc",
        "wrmsr",
        "2: mov dx, 0x3fd",
        "in al, dx",
        "test al, 1",
        "jz 2b",
        "mov dx, 0x3f8",
        "in al, dx",
        "movzx ebx, al",
        // A register, and the page that it chooses.
        "mov eax, r12d",
        "call 3f",
        "shl r12d, 12",
        "mov al, [r12 + 0x1001000]",
        "call 3f",
        "imul eax, ebx, 4096",
        "mov [rax + 0x1001000], bl",
        "mov r12d, ebx",
        // A vector register.
        "movups [0x5000], xmm1",
        "mov al, [0x5000]",
        "call 3f",
        "mov [0x5000], bl",
        "movups xmm1, [0x5000]",
        "mov rax, dr0",
        "call 3f",
        "mov dr0, rbx",
        // KERNEL_GS_BASE, and the local APIC's error vector.
        "mov ecx, 0xc0000102",
        "call 4f",
        "mov ecx, 0x837",
        "call 4f",
        // The UART's scratch register, and the masks of both PICs.
        "mov edx, 0x3ff",
        "call 5f",
        "mov edx, 0x21",
        "call 5f",
        "mov edx, 0xa1",
        "call 5f",
        // The keyboard controller's control byte.
        "mov al, 0x20",
        "out 0x64, al",
        "in al, 0x60",
        "call 3f",
        "mov al, 0x60",
        "out 0x64, al",
        "mov al, bl",
        "out 0x60, al",
        // R13's byte if the TSC has not gone back, and else zero.
        "rdtsc",
        "shl rdx, 32",
        "or rdx, rax",
        "xor eax, eax",
        "cmp rdx, r14",
        "cmova eax, r13d",
        "mov r14, rdx",
        "mov r13d, ebx",
        "call 3f",
        "mov al, 10",
        "call 3f",
        "jmp 2b",
        // Prints AL.
        "3: mov dx, 0x3f8",
        "out dx, al",
        "ret",
        // Prints and replaces the MSR in ECX.
        "4: rdmsr",
        "call 3b",
        "mov eax, ebx",
        "xor edx, edx",
        "wrmsr",
        "ret",
        // Prints and replaces the port in DX.
        "5: in al, dx",
        "xchg al, bl",
        "out dx, al",
        "xchg al, bl",
        "jmp 3b",
    )
}

/// Under SEV-SNP, registers the shared window's GHCB, and goes on with its address in RBX.
///
/// `call rbp` then makes the port access that EDI describes, with its data in the GHCB's RAX.
pub fn open_ghcb() -> &'static [u8] {
    assemble!(
        "mov ebx, 0xd0003000",
        "mov ecx, 0xc0010130",
        "xor edx, edx",
        "lea eax, [rbx + 0x12]",
        "wrmsr",
        "rep vmmcall",
        "mov eax, ebx",
        "wrmsr",
        "mov word ptr [rbx + 0xffa], 2",
        "call 2f",
        // The exit code, its first argument, and the bits that say which fields are valid.
        "mov qword ptr [rbx + 0x390], 0x7b",
        "mov [rbx + 0x398], rdi",
        "mov byte ptr [rbx + 0x3f7], 0x80",
        "mov byte ptr [rbx + 0x3fe], 0x1c",
        "rep vmmcall",
        "ret",
        "2: pop rbp",
    )
}

/// After [`open_ghcb`], prints the UART's line status and `!`, and resets.
pub fn print_and_reset_through_ghcb() -> &'static [u8] {
    assemble!(
        "mov edi, 0x03fd0011",
        "call rbp",
        "mov edi, 0x03f80010",
        "call rbp",
        "mov qword ptr [rbx + 0x1f8], '!'",
        "call rbp",
        "mov qword ptr [rbx + 0x1f8], 0xfe",
        "mov edi, 0x00640010",
        "call rbp",
    )
}

/// Halts, and has the instruction by which a kernel is known to support SEV-SNP.
pub fn pvalidate() -> &'static [u8] {
    assemble!("2: hlt", "jmp 2b", "pvalidate")
}

/// After [`open_ghcb`], serves the mailbox. Each reply's length is the operation before its own.
///
/// A request of one byte leaves it untidy, one of two runs until it has expired, and one of three
/// halts the vCPU.
pub fn serve_mailbox() -> &'static [u8] {
    assemble!(
        "lea rsi, [rbx + 0x1000]",
        "mov edi, 0x48460010",
        "xor r12d, r12d",
        "2: mov eax, [rsi]",
        "cmp qword ptr [rsi + 8], 1",
        "mov qword ptr [rsi + 64], 1",
        "mov [rsi + 80], r12",
        "sete [rsi + 120]",
        "mov r12d, eax",
        "call rbp",
        "cmp qword ptr [rsi + 8], 2",
        "je 3f",
        "cmp qword ptr [rsi + 8], 3",
        "jne 2b",
        "hlt",
        "3: cmp dword ptr [rsi + 4], 0",
        "je 3b",
        "jmp 2b",
    )
}

/// A bzImage with this version string, which runs the pieces of `code` in order.
pub fn bz_image(version: &str, code: &[&[u8]]) -> Vec<u8> {
    // A boot sector, a setup sector, and the room of a 32-bit entry point.
    let mut file = [vec![0; 0x600], code.concat()].concat();
    for (offset, field) in [
        (0x1f1, &[1][..]),                    // setup_sects
        (0x1fe, &[0x55, 0xaa]),               // boot_flag
        (0x202, b"HdrS\x0f\x02"),             // header, version
        (0x20e, &[0, 1]),                     // kernel_version
        (0x236, &[1, 0, 0xff, 0x07]),         // xloadflags, cmdline_size
        (0x258, &LOAD_ADDRESS.to_le_bytes()), // pref_address
        (0x300, version.as_bytes()),
    ] {
        file[offset..][..field.len()].copy_from_slice(field);
    }
    file
}

/// An ELF kernel that runs the pieces of `code` in order.
pub fn elf(code: &[&[u8]]) -> Vec<u8> {
    const HEADERS: u64 = 64 + 56;
    let code = code.concat();
    let len = code.len() as u64;
    // A 64-bit executable for x86-64, with one program header.
    let file_header =
        [0x01_0102_464c_457f, 0, 0x1_003e_0002, LOAD_ADDRESS, 64, 0, 0x38_0040 << 32, 1];
    let load_segment = [5 << 32 | 1, HEADERS, LOAD_ADDRESS, LOAD_ADDRESS, len, len, 1];
    file_header.into_iter().chain(load_segment).flat_map(u64::to_le_bytes).chain(code).collect()
}
