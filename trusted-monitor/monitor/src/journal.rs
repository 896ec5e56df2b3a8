//! What the secure log keeps of each call, until the host collects it.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use hushfire_protocol::Digest;
use hushfire_protocol::maintenance::LOG;
use hushfire_protocol::trust::log::{Entry, Standing};
use hushfire_protocol::trust::{Chain, SignedDeployment, Status, Subject};
use spin::Mutex;

use crate::memory;
use crate::refusal::Refusal;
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

    /// Counts a call as begun, and gives the journal to record it in.
    pub fn begin(&self, deployment: &SignedDeployment) -> Option<Arc<Journal>> {
        self.of(deployment).inspect(|journal| journal.waiting.lock().standing.begun += 1)
    }
}

impl Journal {
    /// Takes in a call that has ended.
    pub fn record(
        &self,
        chain: Option<&Chain>,
        subject: &Subject,
        (status, verdict): (Status, &Verdict),
    ) {
        let name = chain
            .map(|it| &it.name)
            .or(self.deployment.listing(&subject.target).map(|it| &it.name));
        let has_failed = !matches!(status, Status::Succeeded | Status::HandedOver);
        // A result is the caller's alone, even if there was no room to send it.
        let error = if has_failed && verdict.status == status { &verdict.output[..] } else { &[] };
        let texts = [error, &verdict.log];
        let [error, log] = texts.map(|text| text[..text.len().min(MAX_TEXT_SIZE)].to_vec());
        let bytes_cut = texts.iter().map(|it| it.len().saturating_sub(MAX_TEXT_SIZE) as u64).sum();
        let (function, Subject { nonce, unix_nanos, .. }) =
            (name.cloned().unwrap_or_default(), *subject);
        let entry = Entry { function, nonce, unix_nanos, status, error, log, bytes_cut }.to_bytes();

        let waiting = &mut *self.waiting.lock();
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

    /// Whether it has entries.
    pub fn has_news(&self) -> bool {
        !self.waiting.lock().entries.is_empty()
    }

    /// Gives `seal` the next batch. Its entries stay unless that succeeds.
    pub fn collect(
        &self,
        seal: impl FnOnce(Standing, &[u8]) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let waiting = self.waiting.lock();
        let (standing, mut entries) = (waiting.standing, memory::with_capacity(waiting.size)?);
        waiting.entries.iter().for_each(|entry| entries.extend(entry));
        drop(waiting);
        seal(standing, &entries)?;

        let waiting = &mut *self.waiting.lock();
        let newer = (waiting.standing.calls - standing.calls) as usize;
        let sealed = waiting.entries.drain(..waiting.entries.len().saturating_sub(newer));
        waiting.size -= sealed.map(|entry| entry.capacity()).sum::<usize>();
        waiting.standing.earlier_batches =
            waiting.standing.earlier_batches.max(standing.earlier_batches + 1);
        if waiting.entries.is_empty() {
            waiting.entries = VecDeque::new();
        }
        Ok(())
    }
}
