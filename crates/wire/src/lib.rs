//! What clients and isolates say to each other above attested TLS, and the receipts that outlive
//! the conversation. `docs/protocol.md` and `docs/openapi.json` describe the same.

#![forbid(unsafe_code)]

pub mod archive;
pub mod boot;

mod authority;
mod code;
mod commitment;
mod message;
mod receipt;
mod refusal;
mod route;
mod statement;
mod store;

pub use authority::{AUTHORITY_NAME, Grant};
pub use code::{Code, CodeSeal, SealedCode};
pub use commitment::{Entry, Opening, OutcomeOpening, Salts};
pub use message::{
    Ending, FAILED_HEADER, InputState, InputStatus, Listed, Listing, Outcome, ProgramState,
    ProgramStatus, ROUND_HEADER, Run, Status, Stored,
};
pub use receipt::{Commitment, InstanceSigner, Receipt, ReceiptError, Statement, VerifiedReceipt};
pub use refusal::{Action, Missing, Refusal};
pub use route::{Route, refuse_web_pages};
pub use statement::{GuestStatement, StatementError, VerifiedStatement};
pub use store::{Head, StoreKey};
