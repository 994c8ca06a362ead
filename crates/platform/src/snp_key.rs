//! A key that the SEV-SNP firmware derives for this guest: `MSG_KEY_REQ` in its ABI specification,
//! through `SNP_GET_DERIVED_KEY` in Linux's `sev-guest.h`.

#![allow(unsafe_code)]

use std::{fs::File, io, path::Path};

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use crate::{at, unexpected};

const GET_DERIVED_KEY: Opcode = opcode::read_write::<GuestRequest>(b'S', 1);
/// The guest's policy, which says whether it can be debugged; its measurement; and a TCB version.
const FIELDS: u64 = 1 << 0 | 1 << 3 | 1 << 5;

#[repr(C)]
struct GuestRequest {
    message_version: u8,
    request: u64,
    response: u64,
    firmware_error: u64,
}

#[repr(C)]
#[derive(Default)]
struct KeyRequest {
    /// Zero is the chip's own key.
    root_key: u32,
    reserved: u32,
    fields: u64,
    vmpl: u32,
    guest_svn: u32,
    tcb_version: u64,
}

/// Firmware that is older than `tcb_version` cannot derive the same key.
pub(crate) fn derive(vmpl: u32, tcb_version: u64) -> io::Result<Vec<u8>> {
    let path = Path::new("/dev/sev-guest");
    let device = File::options().read(true).write(true).open(path).map_err(at(path))?;
    let (request, mut response) =
        (KeyRequest { fields: FIELDS, vmpl, tcb_version, ..KeyRequest::default() }, [0xff_u8; 64]);
    let mut call = GuestRequest {
        message_version: 1,
        request: (&raw const request).expose_provenance() as u64,
        response: (&raw mut response).expose_provenance() as u64,
        firmware_error: 0,
    };
    // SAFETY: the opcode is the one that the kernel defines for `GuestRequest`. It reads 32 bytes at
    // `request` and writes 64 at `response`, and both outlive the call.
    unsafe { ioctl(&device, Updater::<GET_DERIVED_KEY, _>::new(&mut call)) }
        .map_err(|error| at(path)(error.into()))?;
    match response.split_at(32) {
        ([0, 0, 0, 0, ..], key) => Ok(key.into()),
        _ => {
            Err(unexpected("the firmware refuses to derive a key; it may be older than `min_tcb`"))
        }
    }
}

const _: () = assert!(size_of::<GuestRequest>() == 32 && size_of::<KeyRequest>() == 32);
