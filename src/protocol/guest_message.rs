//! Encrypted messages between the guest and the AMD-SP (SEV-SNP firmware ABI, sections 7 and 8.26).

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::PAGE_SIZE;

/// The offset of VMPCK0, the key for these messages, in the secrets page.
pub const VMPCK0_OFFSET: usize = 0x20;
/// The size of an attestation report.
pub const REPORT_SIZE: usize = 1184;
/// The type of a [`ReportRequest`]. A response's type and sequence number are its request's plus 1.
pub const REPORT_REQUEST: u8 = 5;
/// The type of a [`KeyRequest`].
pub const KEY_REQUEST: u8 = 3;

const AES_256_GCM: u8 = 1;
const HEADER_SIZE: usize = size_of::<Header>();
/// The header is authenticated from its `algorithm` on.
const AUTHENTICATED_FROM: usize = core::mem::offset_of!(Header, algorithm);

/// Asks for an attestation report.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ReportRequest {
    /// What the report binds.
    pub report_data: [u8; 64],
    /// The privilege level to report.
    pub vmpl: u32,
    /// Zero.
    pub reserved: [u8; 28],
}

/// Answers a [`ReportRequest`].
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ReportResponse {
    /// Zero on success.
    pub status: u32,
    /// [`REPORT_SIZE`].
    pub report_size: u32,
    /// Zero.
    pub reserved: [u8; 24],
    /// The signed report.
    pub report: [u8; REPORT_SIZE],
}

/// Asks for a derived key.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct KeyRequest {
    /// Bit 0 asks for the VM's root key and not the chip's. Bits 2 and 1 say which of the chip's.
    pub root: u32,
    /// Zero.
    pub reserved: u32,
    /// What the key depends on, beside the privilege level and the host data.
    pub fields: u64,
    /// The privilege level that may ask for it.
    pub vmpl: u32,
    /// The guest's security version.
    pub guest_svn: u32,
    /// The firmware's versions. Older firmware refuses.
    pub tcb: u64,
}

impl KeyRequest {
    /// In `root`: the VCEK. The default is any VLEK that the host loads, even an old one.
    pub const VCEK: u32 = 1 << 1;
    /// In `fields`: the guest policy.
    pub const POLICY: u64 = 1;
    /// In `fields`: the launch digest.
    pub const MEASUREMENT: u64 = 1 << 3;
    /// In `fields`: [`KeyRequest::tcb`].
    pub const TCB: u64 = 1 << 5;
}

/// Answers a [`KeyRequest`].
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct KeyResponse {
    /// Zero on success.
    pub status: u32,
    /// Zero.
    pub reserved: [u8; 28],
    /// The key.
    pub key: [u8; 32],
}

/// What precedes the ciphertext.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    tag: [u8; 16],
    unused_tag: [u8; 16],
    /// The message's number, which is also its nonce. Requests are odd, starting from 1.
    pub sequence: u64,
    reserved0: [u8; 8],
    algorithm: u8,
    header_version: u8,
    header_size: u16,
    /// The message's type.
    pub kind: u8,
    version: u8,
    size: u16,
    reserved1: u32,
    /// Which of the four VMPCKs encrypts it.
    pub key_index: u8,
    reserved2: [u8; 35],
}

/// A message, as it lies in a shared page.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct GuestMessage {
    /// The header, which is not to be believed before [`GuestMessage::open`] succeeds.
    pub header: Header,
    body: [u8; PAGE_SIZE - HEADER_SIZE],
}

impl GuestMessage {
    /// Encrypts `payload` under VMPCK0. Reusing a `sequence` with other bytes gives the key away.
    pub fn seal<T: IntoBytes + Immutable>(
        key: &[u8; 32],
        sequence: u64,
        kind: u8,
        payload: &T,
    ) -> Self {
        const { assert!(size_of::<T>() <= PAGE_SIZE - HEADER_SIZE) };
        let mut message = Self::new_zeroed();
        let Self { header, body } = &mut message;
        *header = Header {
            sequence,
            algorithm: AES_256_GCM,
            header_version: 1,
            header_size: HEADER_SIZE as u16,
            kind,
            version: 1,
            size: size_of::<T>() as u16,
            ..Header::new_zeroed()
        };
        let body = &mut body[..size_of::<T>()];
        body.copy_from_slice(payload.as_bytes());
        header.tag = Aes256Gcm::new(key.into())
            .encrypt_inout_detached(&header.nonce().into(), header.authenticated(), body.into())
            .expect("a page is within AES-GCM's limit")
            .into();
        message
    }

    /// Decrypts the message in place. `None` if it is malformed or was not sealed under `key`.
    pub fn open(&mut self, key: &[u8; 32]) -> Option<&[u8]> {
        let Self { header, body } = self;
        let format = (header.algorithm, header.header_version, header.header_size, header.version);
        if format != (AES_256_GCM, 1, HEADER_SIZE as u16, 1) {
            return None;
        }
        let body = body.get_mut(..header.size.into())?;
        let (nonce, tag) = (header.nonce().into(), header.tag.into());
        Aes256Gcm::new(key.into())
            .decrypt_inout_detached(&nonce, header.authenticated(), body.into(), &tag)
            .ok()?;
        Some(body)
    }
}

impl Header {
    fn nonce(&self) -> [u8; 12] {
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(&self.sequence.to_le_bytes());
        nonce
    }

    fn authenticated(&self) -> &[u8] {
        &self.as_bytes()[AUTHENTICATED_FROM..]
    }
}

const _: () = assert!(HEADER_SIZE == 0x60 && AUTHENTICATED_FROM == 0x30);
