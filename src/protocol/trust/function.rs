//! Step 3: a function's code is sealed to the function key, so any node can keep it and load it.

use alloc::string::String;
use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};

use super::envelope::{self, Envelope};
use super::gate::Deployments;
use super::keys::random;
use super::wire::{self, Format};
use super::{Listing, ProviderKey, Reach, Result, SignedDeployment, Target, TrustError};
use crate::Digest;
use crate::tree::Builder;
use crate::trustlet::MAX_DATA_SIZE;

const MAX_FILE_NAME: usize = 255;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub deployment: Digest,
    enc: [u8; 32],
}

impl Format for Header {
    const LABEL: &'static str = "sealed function";
}

/// What precedes the code in the plaintext.
#[derive(Serialize, Deserialize)]
struct Preamble<'a> {
    name: &'a str,
    /// Keeps the host from testing guesses at the code against the deployment.
    salt: [u8; 32],
}

impl Format for Preamble<'_> {
    const LABEL: &'static str = "function";
}

impl Preamble<'_> {
    fn digest(&self, code: &[u8]) -> Digest {
        wire::hash("function digest", self, code)
    }
}

/// A function, as its provider has it.
pub struct Function {
    name: String,
    salt: [u8; 32],
    code: Vec<u8>,
}

impl Function {
    /// The function that callers know as `name`, and that its runtime sees as the file `file_name`.
    pub fn new(
        name: &str,
        file_name: &str,
        source: &[u8],
        rng: &mut impl CryptoRng,
    ) -> Result<Self> {
        if !(1..=MAX_FILE_NAME).contains(&file_name.len()) || file_name.contains(['/', '\0']) {
            return Err(TrustError::FileName);
        }
        let code = Builder::default().with_files(&[(file_name, source)], &[file_name]);
        Self::from_tree(name, code, rng)
    }

    /// The function whose files are the [tree](crate::tree) in `code`. The tree's one argument is
    /// the name of the file that has the handler.
    pub fn from_tree(name: &str, code: Vec<u8>, rng: &mut impl CryptoRng) -> Result<Self> {
        wire::within(MAX_DATA_SIZE, Preamble::LABEL, code.len())?;
        Ok(Self { name: name.into(), salt: random(rng), code })
    }

    /// Its tree of files.
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// Takes its salt from `key`, so that the same code in `deployment` has the same digest again.
    pub fn salt_with(&mut self, key: &ProviderKey, deployment: &str) {
        self.salt = *key.derive("function salt", &(deployment, &self.name));
    }

    /// Its entry in a deployment that runs it on `zygote`.
    pub fn listing(&self, zygote: Digest) -> Listing {
        let digest = self.preamble().digest(&self.code);
        Listing { name: self.name.clone(), digest, zygote, callable: true, reach: Reach::default() }
    }

    /// The message that gives it to any monitor that holds `deployment`.
    pub fn seal(&self, deployment: &SignedDeployment, rng: &mut impl CryptoRng) -> Result<Vec<u8>> {
        let (key, deployment) = (&deployment.policy().function_key, *deployment.hash());
        let (enc, mut sender) = envelope::sender::<Header>(key, &deployment, rng)?;
        let preamble = wire::encode(&self.preamble());
        envelope::seal(&Header { deployment, enc }, &[&preamble, &self.code], &mut sender)
    }

    fn preamble(&self) -> Preamble<'_> {
        Preamble { name: &self.name, salt: self.salt }
    }
}

/// A function that its deployment lists, as the monitor has it.
#[derive(Debug)]
pub struct OpenedFunction<'a> {
    /// Which function it is.
    pub target: Target,
    /// The time that it sees while it loads.
    pub unix_nanos: u64,
    /// Its tree of files: the input of the step that loads it.
    pub code: &'a [u8],
}

impl<'a> OpenedFunction<'a> {
    /// The other end of [`Function::seal`].
    pub(super) fn open(message: &'a mut [u8], deployments: &Deployments) -> Result<Self> {
        let (header, envelope) = Envelope::split::<Header>(message)?;
        let held = deployments.get(&header.deployment)?;
        let (deployment, mut receiver) = (&held.signed, held.receiver::<Header>(&header.enc)?);
        let (preamble, code) = wire::decode_prefix::<Preamble>(envelope.open(&mut receiver)?)?;
        wire::within(MAX_DATA_SIZE, Preamble::LABEL, code.len())?;
        // Anyone can seal to the function key. Only the digest shows that the provider did.
        let target = deployment.target(preamble.name)?;
        if target.function != preamble.digest(code) {
            return Err(TrustError::UnlistedFunction);
        }
        Ok(Self { target, unix_nanos: deployment.policy().issued_unix_nanos, code })
    }
}
