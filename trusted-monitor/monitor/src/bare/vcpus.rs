//! What a further vCPU needs before the nucleus lets it go on: page tables, an exchange and a stack.
//!
//! Its tables share the identity map, and add two corners of its own. One holds the nucleus with
//! this vCPU's exchange. The other holds its stack, with nothing mapped below.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicU64, Ordering};

use hushfire_monitor::Monitor;
use hushfire_monitor::memory::OutOfMemory;
use hushfire_nucleus::{EXCHANGE, Exchange, Frame, ROOT_INDEX, TABLES, VCPU_ROOTS};
use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{MAX_VCPUS, MONITOR_LOAD_ADDRESS, pte};
use spin::Mutex;
use zerocopy::FromZeros;

use super::machine::Bare;
use super::stack::{self, STACK_ROOT_INDEX};
use super::{heap, identity};

const PAGE: u64 = PAGE_SIZE as u64;
const ENTRIES: usize = 512;
/// Only the bit that is always set, so interrupts are off.
const RFLAGS: u64 = 2;

const _: () = assert!(EXCHANGE + PAGE == TABLES && VCPU_ROOTS + 8 * MAX_VCPUS as u64 <= TABLES);

#[derive(FromZeros)]
#[repr(C, align(4096))]
pub struct Table([u64; ENTRIES]);

#[derive(FromZeros)]
#[repr(C)]
struct Memory {
    root: Table,
    nucleus_tables: [Table; 3],
    stack_tables: [Table; 3],
    exchange: Table,
    stack: [u8; stack::SIZE as usize],
}

/// For each index: whether it is prepared, and what its vCPU has yet to pick up.
type Slot = Option<Option<(Bare, &'static Monitor)>>;
static SLOTS: Mutex<[Slot; MAX_VCPUS]> = Mutex::new([const { None }; MAX_VCPUS]);

/// Prepares each vCPU from 1 up to `count`, unless that has been done.
pub fn prepare(count: usize, from: &Bare, monitor: &'static Monitor) -> Result<(), OutOfMemory> {
    let mut slots = SLOTS.lock();
    for (index, slot) in slots.iter_mut().enumerate().take(count).skip(1) {
        if slot.is_none() {
            heap::reserve_for_another_vcpu()?;
            let memory = Box::leak(Memory::new_box_zeroed().or(Err(OutOfMemory))?);
            let (root, machine) = (address(&memory.root) | from.c_bit, fill(memory, index, from));
            *slot = Some(Some((machine, monitor)));
            // SAFETY: the word is aligned and mapped, and the nucleus only reads it. The tables are
            // whole, and their exchange leads to `work`, on a stack that nothing else uses.
            let word = unsafe { AtomicU64::from_ptr((VCPU_ROOTS as *mut u64).add(index)) };
            word.store(root, Ordering::Release);
        }
    }
    Ok(())
}

fn fill(memory: &mut Memory, index: usize, from: &Bare) -> Bare {
    let (c_bit, exchange_address) = (from.c_bit, address(&memory.exchange));
    let constant = pte::PRESENT | pte::ACCESSED | pte::DIRTY | c_bit;
    let data = constant | pte::WRITABLE | pte::NO_EXECUTE;
    let idt = (MONITOR_LOAD_ADDRESS + PAGE) | constant | pte::NO_EXECUTE;
    let nucleus = [MONITOR_LOAD_ADDRESS | constant, idt, exchange_address | data];
    let nucleus_entry = corner(&mut memory.nucleus_tables, nucleus, c_bit) & !pte::USER;
    memory.root.0[0] = identity::first_entry(from.identity_root);
    memory.root.0[STACK_ROOT_INDEX] =
        map_stack(&mut memory.stack_tables, address(&memory.stack), c_bit);
    memory.root.0[ROOT_INDEX] = nucleus_entry;

    let exchange = (&raw mut memory.exchange).cast::<Exchange>();
    // SAFETY: the page is ours, and zeros are an `Exchange`. The GDT and the TSS follow the first
    // vCPU's, which is mapped, and nothing has written to them since it booted.
    unsafe {
        let len = (VCPU_ROOTS - EXCHANGE) as usize - size_of::<Exchange>();
        let descriptors = (EXCHANGE as *const Exchange).add(1).cast::<u8>();
        exchange.add(1).cast::<u8>().copy_from_nonoverlapping(descriptors, len);
        // As after a `call`, the stack is eight bytes off its alignment.
        let start = work as *const () as u64;
        (*exchange).to_monitor = Frame::new(start, RFLAGS, stack::TOP - 8);
        (*exchange).monitor_root = address(&memory.root) | c_bit;
    }
    Bare { index, exchange: exchange.expose_provenance(), nucleus_entry, ..*from }
}

/// Maps the stack that lies at `start`, and returns its root entry.
pub fn map_stack(tables: &mut [Table; 3], start: u64, c_bit: u64) -> u64 {
    let pages = (start..start + stack::SIZE).step_by(PAGE_SIZE);
    corner(tables, pages.map(|page| page | identity::DATA | c_bit), c_bit)
}

/// Maps `pages` from the last large page of a root entry on, and returns that entry.
fn corner(tables: &mut [Table; 3], pages: impl IntoIterator<Item = u64>, c_bit: u64) -> u64 {
    let [upper, middle, leaves] = tables;
    leaves.0.iter_mut().zip(pages).for_each(|(entry, page)| *entry = page);
    middle.0[ENTRIES - 1] = address(leaves) | c_bit | pte::TABLE;
    upper.0[ENTRIES - 1] = address(middle) | c_bit | pte::TABLE;
    address(upper) | c_bit | pte::TABLE
}

fn address<T>(value: &T) -> u64 {
    core::ptr::from_ref(value).expose_provenance() as u64
}

/// Where the nucleus starts a further vCPU, with its measured index.
extern "sysv64" fn work(index: usize) -> ! {
    let prepared = SLOTS.lock()[index].as_mut().and_then(Option::take);
    let (machine, monitor) = prepared.expect("a vCPU starts once, after it is prepared");
    monitor.serve(machine, None)
}
