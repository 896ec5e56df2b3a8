//! The words in which an address space differs from its template.

use alloc::vec::Vec;

use super::{OutOfMemory, Page, UserAddress};

type Word = [u8; 8];

/// Runs of words, each within one page.
#[derive(Default)]
pub struct Difference {
    /// Each run's address, and its length in words.
    pub runs: Vec<[u64; 2]>,
    /// The words of all runs.
    pub words: Vec<Word>,
}

impl Difference {
    /// Adds what the page at `address` has that `original` has not. `None` stands for zeros.
    pub(super) fn add(
        &mut self,
        address: u64,
        page: &Page,
        original: Option<&Page>,
    ) -> Result<(), OutOfMemory> {
        let words: &[Word] = page.0.as_chunks().0;
        let original: &[Word] = original.map_or(&[], |original| original.0.as_chunks().0);
        self.runs.try_reserve(words.len() / 2).or(Err(OutOfMemory))?;
        self.words.try_reserve(words.len()).or(Err(OutOfMemory))?;
        let mut in_run = false;
        for (index, word) in words.iter().enumerate() {
            let differs = word != original.get(index).unwrap_or(&[0; 8]);
            if differs {
                match self.runs.last_mut() {
                    Some([_, len]) if in_run => *len += 1,
                    _ => self.runs.push([address + (index * size_of::<Word>()) as u64, 1]),
                }
                self.words.push(*word);
            }
            in_run = differs;
        }
        Ok(())
    }

    /// The same, without the room that it had to grow.
    pub(super) fn compact(&self) -> Result<Self, OutOfMemory> {
        let runs = super::concat(&[&self.runs], usize::MAX)?;
        Ok(Self { runs, words: super::concat(&[&self.words], usize::MAX)? })
    }

    /// Each run's address and bytes.
    pub fn runs(&self) -> impl Iterator<Item = (UserAddress, &[u8])> {
        self.runs.iter().scan(&self.words[..], |rest, &[address, len]| {
            Some((UserAddress(address), rest.split_off(..len as usize)?.as_flattened()))
        })
    }
}
