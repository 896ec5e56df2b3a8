//! Hostile functions.

use hushfire_client::Status;
use hushfire_protocol::{layout, trustlet};

use crate::common::{Deployed, text};
use crate::host::Host;

/// Gives a function `run(code)`, which executes machine code and returns RAX.
pub const MACHINE_CODE: &str = r#"
import ctypes, mmap
page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
entry = ctypes.CFUNCTYPE(ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(page)))
def run(code):
    code = bytes.fromhex(code) + b"\xc3"
    page[:len(code)] = code
    return entry()
"#;

/// A function whose input is a list of pieces of machine code.
fn processor() -> Deployed<Host> {
    Host::deploy(&format!("{MACHINE_CODE}def handler(event): return [run(code) for code in event]"))
}

#[test]
fn a_call_sees_none_of_an_earlier_calls_globals_or_files() {
    let source = r#"
import os
seen = []
def handler(size):
    found = [list(seen), os.listdir("/tmp")]
    seen.append(size)
    with open("/tmp/note", "wb") as file:
        file.write(b"x" * size)
    return found
"#;
    // One host lets the monitor reset between calls, and the other does not. A small file leaves the
    // trustlet to be reset in place, and a large one to be forked anew.
    let (mut tidy, mut untidy) = (Deployed::new(source), Host::deploy(source));
    for size in ["1", "1", "20000000", "1"] {
        assert_eq!(tidy.result(size), "[[],[]]");
        assert_eq!(untidy.result(size), "[[],[]]");
    }

    let mut session = tidy.session();
    session.call(&mut tidy.node, b"1").unwrap();
    assert_eq!(text(session.call(&mut tidy.node, b"2").unwrap().output()), r#"[[1],["note"]]"#);
    assert_eq!(tidy.result("1"), "[[],[]]");
}

#[test]
fn a_call_sees_none_of_an_earlier_calls_registers() {
    // How to mark a register that nothing else in the process touches, and how to read it.
    let registers = [
        // mov eax, 0x5ec; vmovq xmm15, rax      vmovq rax, xmm15
        ("b8ec050000 c461f96ef8", "c461f97ef8"),
        // mov eax, 0x5ec; wrgsbase rax          rdgsbase rax
        ("b8ec050000 f3480faed8", "f3480faec8"),
        // push 0x7f80; ldmxcsr [rsp]; pop rax   push 0; stmxcsr [rsp]; pop rax; shr eax, 13
        ("68807f0000 0fae1424 58", "6a00 0fae1c24 58 c1e80d"),
        // mov eax, 0x5ec; movq mm3, rax; emms   movq rax, mm3; emms
        ("b8ec050000 480f6ed8 0f77", "480f7ed8 0f77"),
        // mov eax, ss; mov es, eax              mov eax, es
        ("8cd0 8ec0", "8cc0"),
    ];
    let mut deployed = processor();
    for (mark, read) in registers {
        let clean = deployed.result(&format!(r#"["{read}"]"#));
        let marked = deployed.result(&format!(r#"["{mark} {read}"]"#));
        assert_ne!(marked, clean, "{mark}");
        assert_eq!(deployed.result(&format!(r#"["{read}"]"#)), clean, "{mark}");
    }
    // xor ecx, ecx; xgetbv: there are no other vector registers.
    assert_eq!(deployed.result(r#"["31c9 0f01d0"]"#), format!("[{}]", layout::XCR0));
}

#[test]
fn calls_share_neither_randomness_nor_a_pid() {
    let mut deployed = Host::deploy(
        "import os, random\n\
         def handler(event): return [os.getpid(), os.urandom(8).hex(), random.random()]",
    );
    let [first, second] = [(); 2].map(|()| deployed.result("0"));
    assert!(first.split(',').zip(second.split(',')).all(|(a, b)| a != b), "{first} {second}");
}

#[test]
fn the_monitor_the_nucleus_and_shared_memory_are_out_of_reach() {
    let mut deployed = processor();
    // mov rdi, address
    let mut touch = |address: u64, code: &str| {
        deployed.call(&format!(r#"["48bf{} {code}"]"#, hex::encode(address.to_le_bytes())))
    };
    // mov rax, [rdi]; mov [rdi], al
    let (read, write) = ("488b07", "8807");
    // munmap(rdi, 4096), since the function's own heap covers some of these addresses.
    let unmap_and_read = format!("be00100000 b80b000000 0f05 {read}");

    let (monitor_heap, nucleus) = (256 << 20, layout::LARGE_PAGE.wrapping_neg());
    let private = [layout::SECRETS, layout::MANIFEST, monitor_heap, nucleus, nucleus + 0x2000];
    for address in private.into_iter().chain([layout::GHCB, layout::MAILBOX_DATA]) {
        let reply = touch(address, &unmap_and_read);
        let expected = format!("segmentation fault at address {address:#x}");
        assert_eq!((reply.status(), text(reply.output())), (Status::Crashed, expected));
    }
    for read_only in [trustlet::IMAGE, trustlet::LIBOS] {
        assert_eq!(touch(read_only, read).status(), Status::Succeeded);
        let reply = touch(read_only, write);
        assert_eq!(reply.status(), Status::Aborted);
        assert!(text(reply.output()).contains(&format!("fault at address {read_only:#x}")));
    }
}

#[test]
fn a_function_never_reaches_ring_0() {
    let mut deployed = processor();
    // mov eax, 39 (getpid); syscall; mov eax, cs; and eax, 3
    assert_eq!(deployed.result(r#"["b827000000 0f05 8cc8 83e003"]"#), "[3]");
    let efer = deployed.node.monitor.vcpu_mut().vcpu.fd().get_sregs().unwrap().efer;
    assert_eq!(efer & 1, 0, "EFER.SCE");

    let nucleus_call = hex::encode(hushfire_nucleus::call::STOP.to_le_bytes());
    // hlt; cli; mov rax, cr3; int3; int 0x80; a division by zero; a call that only the monitor may make
    for code in ["f4", "fa", "0f20d8", "cc", "cd80", "31c9 f7f1", &nucleus_call] {
        let reply = deployed.call(&format!(r#"["{code}"]"#));
        assert_eq!(reply.status(), Status::Aborted, "{code}: {}", text(reply.output()));
    }
    assert_eq!(deployed.result(r#"["31c0"]"#), "[0]");
}

#[test]
fn fresh_memory_holds_neither_junk_nor_an_earlier_calls_bytes() {
    let mut deployed = Host::deploy(
        r#"
import mmap
def handler(event):
    memory = mmap.mmap(-1, 8 << 20, mmap.MAP_PRIVATE)
    clean = memory[:] == bytes(8 << 20)
    memory[:] = b"x" * (8 << 20)
    return clean
"#,
    );
    assert_eq!([deployed.result("0"), deployed.result("0")], ["true", "true"]);
}

#[test]
fn a_function_cannot_catch_the_end_of_memory_or_keep_it_from_the_next_call() {
    let mut deployed = Host::deploy(
        r#"
def handler(mebibytes):
    print("last words")
    try:
        return len([b"x" * (1 << 20) + bytes(1) for _ in range(mebibytes)])
    except BaseException:
        return "caught"
"#,
    );
    let reply = deployed.call("100000");
    assert_eq!((reply.status(), text(reply.log())), (Status::Aborted, "last words\n".into()));
    assert!(text(reply.output()).contains("out of memory"));
    assert_eq!(deployed.result("100"), "100");
}
