//! Who may be in one VM with whom, and what a tenant's requests may name.

use super::call::Route;
use super::held::Kept;
use super::{
    Deployment, Gate, Held, Result, SignedDeployment, TrustError, function, session, wire,
};
use crate::Digest;
use crate::mailbox::Operation;

/// Whom a monitor has served. It never forgets: a call can outlast its deployment's withdrawal.
#[derive(Clone, Copy, Default)]
pub(super) enum Occupancy {
    #[default]
    Nobody,
    One {
        provider: Digest,
        /// Whether all of its deployments have allowed others.
        would_share: bool,
    },
    Several,
}

impl Occupancy {
    fn with(self, new: &Deployment) -> Result<Self> {
        let alone = |would_share| Ok(Self::One { provider: new.provider_key, would_share });
        match self {
            Self::Nobody => alone(new.shared),
            Self::One { provider, would_share } if provider == new.provider_key => {
                alone(would_share && new.shared)
            }
            Self::One { would_share: false, .. } => Err(TrustError::Occupied),
            _ if new.shared => Ok(Self::Several),
            _ => Err(TrustError::NotShared),
        }
    }
}

impl<State> Gate<State> {
    /// Counts the provider of `new` as one that this monitor serves, if all of them agree to that.
    pub fn admit(&self, new: &SignedDeployment) -> Result<()> {
        let occupancy = &mut *self.occupancy.lock();
        occupancy.with(new.policy()).map(|with| *occupancy = with)
    }

    /// Refuses a request that names what is not `tenant`'s, just as if there were no such thing.
    pub fn check_tenant(
        &self,
        tenant: &Digest,
        operation: Operation,
        message: &[u8],
    ) -> Result<()> {
        let deployment = |hash: &Digest| {
            let is_own = self.deployments.get(hash)?.signed.policy().provider_key == *tenant;
            is_own.then_some(()).ok_or(TrustError::UnknownDeployment)
        };
        let session = |id: &[u8]| {
            let owner = self.sessions.0.lock().get(id).map(|it| *it.provider());
            (owner == Some(*tenant)).then_some(()).ok_or(TrustError::UnknownSession)
        };
        let new = |new: SignedDeployment| match new.policy() {
            policy if policy.provider_key != *tenant => Err(TrustError::OtherTenant),
            policy => policy.shared.then_some(()).ok_or(TrustError::NotShared),
        };
        match operation {
            Operation::Deploy | Operation::Restore if message.len() > Held::MAX_SEALED_SIZE => {
                Err(TrustError::TooLarge("sealed deployment", Held::MAX_SEALED_SIZE))
            }
            Operation::Deploy => new(SignedDeployment::within(message)?),
            Operation::Restore => {
                new(SignedDeployment::parse(&wire::decode_prefix::<Kept>(message)?.0.deployment)?)
            }
            Operation::Withdraw => {
                deployment(message.try_into().or(Err(TrustError::UnknownDeployment))?)
            }
            Operation::LoadFunction => {
                deployment(&wire::decode_prefix::<function::Header>(message)?.0.deployment)
            }
            Operation::OpenSession => {
                deployment(&wire::decode::<session::Hello>(message)?.deployment)
            }
            Operation::CloseSession => session(message),
            Operation::Call => match wire::decode_prefix(message)?.0 {
                Route::Sessionless { deployment: hash, .. } => deployment(&hash),
                Route::InSession { id, .. } => session(&id),
            },
            // These name nothing, and act on the tenant's own alone.
            Operation::Attest
            | Operation::LoadZygote
            | Operation::Tidy
            | Operation::ExpireSessions => Ok(()),
            Operation::Maintain if message.starts_with(b"log\0") => Ok(()),
            _ => Err(TrustError::NotForTenants),
        }
    }
}
