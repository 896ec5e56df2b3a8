//! The ways in which a model can differ from the product, or from what the product assumes.

use crate::symbolic::{Term, number, own, public};

/// A check or a bound field, which a weakened variant lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    // Attestation.
    ReportSignature,
    LaunchDigest,
    TcbFloor,
    ReportData,
    // Deployments.
    DeploymentSignature,
    DeploymentInInfo,
    KeyMatchesPolicy,
    KeyForEachPolicy,
    CodeDigest,
    // Fleets.
    LineupSignature,
    NotOvertaken,
    ReplacesPresent,
    ReplacesByHash,
    ConfirmationNamesAmendment,
    FleetsCannotMove,
    KeyForEachEntry,
    NodeKeepsNewest,
    OperatorSignature,
    KeyIsListed,
    KeyIsProviders,
    // Calls.
    ReceiptSignature,
    ReceiptTarget,
    ReceiptNonce,
    ReceiptInput,
    ReceiptOutput,
    ReplyNonce,
    // Sessions.
    WelcomeSignature,
    WelcomeNamesHello,
    EphemeralKeys,
    NumberInKey,
    NumberIsDue,
    NumberIsStillDue,
    // Grants.
    BrokerAuthenticates,
    GrantNamesDeployment,
    GrantNamesPurpose,
    GrantNonce,
    CurrentAllows,
    CurrentAccepts,
    MigratingAccepts,
    NotOutdated,
    NewerDeployment,
    RegistrationIsConfirmed,
    ConfirmationNamesMessage,
    // Snapshots.
    LineageInKey,
    SnapshotInKey,
    PlaceInKey,
    EndRecord,
    SameLineage,
    CodeIsListed,
    // Migration.
    GreetingSignature,
    SourceAsksBroker,
    DestinationAsksBroker,
    SessionIsCleared,
    ChangesAreSent,
    Freeze,
    LastKey,
    EraseBeforeLastKey,
}

/// Something more in the host's favour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Given {
    /// It has the function key, as a provider that works with it does.
    FunctionKey,
    /// It has the broker's key.
    BrokerKey,
    /// The name's first deployment accepts the firmware that it has broken.
    LaxFirst,
    /// A later one does.
    LaxLater,
    /// The provider's last deployment is one that it had made before the others, signed again.
    Revert,
    /// The provider's clock is behind its lineup's serial.
    SlowClock,
    /// The broker has lost its files.
    LostFiles,
}

/// One model of a protocol.
#[derive(Clone, Copy, Debug, Default)]
pub struct Variant {
    pub without: Option<Guard>,
    pub given: &'static [Given],
    pub is_large: bool,
}

impl Variant {
    pub fn has(self, guard: Guard) -> bool {
        self.without != Some(guard)
    }

    /// Whether a check that would find this lets a message pass.
    pub fn passes(self, guard: Guard, holds: bool) -> bool {
        holds || !self.has(guard)
    }

    /// `bound`, unless the variant lacks `guard`.
    pub fn bind(self, guard: Guard, bound: Term) -> Term {
        if self.has(guard) { bound } else { number(0) }
    }

    /// The key that a signature has to be for. Without the check, the host's own will do.
    pub fn signer(self, guard: Guard, key: Term) -> Term {
        if self.has(guard) { key } else { public(own(key.label)) }
    }

    pub fn is_given(self, given: Given) -> bool {
        self.given.contains(&given)
    }

    /// A bound, at its `usual` or its `large` size.
    pub fn bound<T>(self, usual: T, large: T) -> T {
        if self.is_large { large } else { usual }
    }
}
