//! What the secure log keeps of each call, until the host collects it.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use hushfire_protocol::Digest;
use hushfire_protocol::maintenance::LOG;
use hushfire_protocol::trust::log::{Entry, Standing};
use hushfire_protocol::trust::{Chain, SignedDeployment, Status, Subject};
use spin::Mutex;

use crate::memory::{self, OutOfMemory};
use crate::verdict::Verdict;

/// The most bytes of one call's log, and of its error.
const MAX_TEXT_SIZE: usize = 64 << 10;
/// The most bytes that wait for one deployment. The oldest entries make room.
const MAX_WAITING: usize = 4 << 20;

/// A journal outlives its deployment. Or the host could hide calls by deploying that anew.
#[derive(Default)]
pub struct Journals(Mutex<BTreeMap<Digest, Arc<Journal>>>);

pub struct Journal {
    pub deployment: SignedDeployment,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    standing: Standing,
    entries: VecDeque<Vec<u8>>,
    size: usize,
}

impl Journals {
    /// The journal of `deployment`, if that allows one.
    pub fn of(&self, deployment: &SignedDeployment) -> Option<Arc<Journal>> {
        let new = || Journal { deployment: deployment.clone(), waiting: Mutex::default() }.into();
        let find = || self.0.lock().entry(*deployment.hash()).or_insert_with(new).clone();
        deployment.policy().allows(LOG).then(find)
    }

    pub fn all(&self) -> Vec<Arc<Journal>> {
        self.0.lock().values().cloned().collect()
    }

    /// Takes in a call that has ended.
    pub fn record(
        &self,
        deployment: &SignedDeployment,
        chain: Option<&Chain>,
        (subject, status, verdict): (&Subject, Status, &Verdict),
    ) {
        let Some(journal) = self.of(deployment) else { return };
        let name =
            chain.map(|it| &it.name).or(deployment.listing(&subject.target).map(|it| &it.name));
        let has_failed = !matches!(status, Status::Succeeded | Status::HandedOver);
        // A result is the caller's alone, even if there was no room to send it.
        let error = if has_failed && verdict.status == status { &verdict.output[..] } else { &[] };
        let texts = [error, &verdict.log];
        let [error, log] = texts.map(|text| text[..text.len().min(MAX_TEXT_SIZE)].to_vec());
        let bytes_cut = texts.iter().map(|it| it.len().saturating_sub(MAX_TEXT_SIZE) as u64).sum();
        let (function, Subject { nonce, unix_nanos, .. }) =
            (name.cloned().unwrap_or_default(), *subject);
        let entry = Entry { function, nonce, unix_nanos, status, error, log, bytes_cut }.to_bytes();

        let waiting = &mut *journal.waiting.lock();
        waiting.standing.calls += 1;
        waiting.standing.failures += u64::from(has_failed);
        waiting.size += entry.capacity();
        while (waiting.size > MAX_WAITING || waiting.entries.try_reserve(1).is_err())
            && let Some(oldest) = waiting.entries.pop_front()
        {
            waiting.size -= oldest.capacity();
        }
        waiting.entries.push_back(entry);
    }
}

impl Journal {
    /// Whether it has entries.
    pub fn has_news(&self) -> bool {
        !self.waiting.lock().entries.is_empty()
    }

    /// Starts the next batch, and gives the standing and the entries of this one.
    pub fn collect(&self) -> Result<(Standing, Vec<u8>), OutOfMemory> {
        let waiting = &mut *self.waiting.lock();
        let mut entries = memory::with_capacity(waiting.size)?;
        waiting.entries.drain(..).for_each(|entry| entries.extend(entry));
        let standing = waiting.standing;
        (waiting.size, waiting.standing.earlier_batches) = (0, standing.earlier_batches + 1);
        Ok((standing, entries))
    }
}
