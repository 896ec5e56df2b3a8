# What every test guest starts with. The boot table is also its page directory.
.set BOOT_TABLE, 0x200000
.set SECRETS, 0x201000
.set CPUID_PAGE, 0x202000
.set STACK, 0x204000
.set PRIVATE, 0x400000
.set SHARED, 0x600000
.set WINDOW, 0x800000
.set PRIVATE_WINDOW, 0xa00000
.set NOTHING, 0xc00000
.set GHCB, WINDOW + 0x3000
.set OUTPUT, WINDOW + 0x4000

.macro store address, value
    movabs rax, \value
    mov [\address], rax
.endm

.macro validate address, valid=1, size=0
    mov eax, offset \address
    mov ecx, \size
    mov edx, \valid
    pvalidate
.endm

# Puts a value in the GHCB MSR and exits. The answer is in EDX:EAX.
.macro request value
    mov ecx, 0xc0010130
    mov eax, (\value) & 0xffffffff
    mov edx, (\value) >> 32
    wrmsr
    rep vmmcall
    rdmsr
.endm

.macro register_ghcb
    request 0xd0003012
.endm

# Fills in the GHCB. `valid` has a bit each for the exit code, exit info 1 and exit info 2.
.macro fill_ghcb code, info1, info2=0, valid=7, rax_valid=1
    store GHCB+0x390, \code
    store GHCB+0x398, \info1
    store GHCB+0x3a0, \info2
    store GHCB+0x3f0, \rax_valid<<63
    store GHCB+0x3f8, \valid<<50
.endm

.macro use_ghcb
    request 0xd0003000
.endm

# Asks for the page state changes in the GHCB's buffer, or wherever `at` says.
.macro send_batch at=0xd0003800
    register_ghcb
    store GHCB+0x3a8, \at
    fill_ghcb 0x80000010, 0, 0, 15
    use_ghcb
.endm

# Loads a GDT with ring 0's segments at 0x10 and 0x18, and ring 3's at 0x2b and 0x33.
.macro load_gdt
    mov esp, offset STACK
    store STACK-0x1f0, 0x00af9b000000ffff
    store STACK-0x1e8, 0x00cf93000000ffff
    store STACK-0x1d8, 0x00cff3000000ffff
    store STACK-0x1d0, 0x00affb000000ffff
    store STACK-0x200, (0x203e00<<16)+0x37
    lgdt [STACK-0x200]
.endm

.macro enter_ring_3
    load_gdt
    lea rax, [rip + 77772f]
    push 0x2b
    push rsp
    push 2
    push 0x33
    push rax
    iretq
77772:
.endm

    store BOOT_TABLE+2*8, 0x40004000e7
    store BOOT_TABLE+3*8, 0x00004000e7
    store BOOT_TABLE+4*8, 0x00d00000e7
    store BOOT_TABLE+5*8, 0x40d00000e7
    store BOOT_TABLE+6*8, 0x00c00000e7
