//! Statements over a guest's own data, and the checking of those that others have made.

use cloister_attest::Timestamp;
use cloister_policy::Policy;
use cloister_wire::GuestStatement;

use crate::{Context, Failure, Function, Result, arguments, invalid, stateless};

/// Larger data is stated by its hash.
const MAX_DATA_LEN: usize = 64 << 10;
/// Room for that and evidence with its collateral.
const MAX_STATEMENT_LEN: usize = 2 << 20;
/// What parsing may take for each byte of a request.
const PARSING_COST: usize = 64;

pub(crate) const FUNCTIONS: &[Function] =
    &[("sign", || stateless(sign)), ("verify", || stateless(verify))];

/// The isolate, as far as one program's statements need it.
pub trait Notary: Send + Sync {
    /// Signs that the program gave `data`. No byte of that may reach the platform.
    fn state(&self, data: Vec<u8>) -> std::result::Result<GuestStatement, String>;

    /// The policy that the program runs under.
    fn policy(&self) -> &Policy;

    /// The time to judge evidence at.
    fn now(&self) -> Timestamp;
}

fn sign(data: Vec<u8>, context: &Context) -> Result<Vec<u8>> {
    if data.len() > MAX_DATA_LEN {
        return Err(invalid("a statement holds up to 64 KiB; state a hash of the data"));
    }
    serde_json::to_vec(&notary(context)?.state(data).map_err(invalid)?)
        .map_err(|error| invalid(error.to_string()))
}

fn verify(request: Vec<u8>, context: &Context) -> Result<Vec<u8>> {
    let ([policy], statement) = arguments(&request)?;
    if statement.len() > MAX_STATEMENT_LEN {
        return Err(invalid("it is too long to be a statement"));
    }
    let _parsing = context.charge(request.len().saturating_mul(PARSING_COST))?;
    let given = str::from_utf8(policy).map_err(|_| invalid("the policy is not UTF-8"))?;
    let given = (!given.is_empty())
        .then(|| Policy::parse(given))
        .transpose()
        .map_err(|error| invalid(format!("the policy is not valid: {error}")))?;
    let statement: GuestStatement = serde_json::from_slice(statement)
        .map_err(|error| invalid(format!("it is not a statement: {error}")))?;
    let notary = notary(context)?;
    let verified = statement.verify(given.as_ref().unwrap_or(notary.policy()), notary.now());
    serde_json::to_vec(&verified.map_err(|error| Failure::Forged(error.to_string().into()))?)
        .map_err(|error| invalid(error.to_string()))
}

fn notary(context: &Context) -> Result<&dyn Notary> {
    context.notary.as_deref().ok_or_else(|| invalid("nothing here can attest"))
}
