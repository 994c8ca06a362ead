//! The HTTP requests that an isolate answers.

use cloister_policy::{GuestPath, Name};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Refusal;

/// A request, without its body. A `round` of `None` means the latest that has an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are the request's parameters")]
pub enum Route {
    /// `GET /v1/status`
    Status,
    /// `GET /v1/list/{path}`
    List { path: GuestPath, round: Option<u32> },
    /// `GET /v1/files/{path}`
    Get { path: GuestPath, round: Option<u32> },
    /// `PUT /v1/files/{path}`
    Put { path: GuestPath },
    /// `POST /v1/runs/{program}`
    Exec { program: Name },
    /// `GET /v1/runs/{program}`
    Run { program: Name, round: Option<u32> },
}

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// A browser sends its user's certificate along whichever page asks, and says so in these headers.
/// `header` looks one up by its name in lower case.
pub fn refuse_web_pages<'a>(header: impl Fn(&str) -> Option<&'a [u8]>) -> Result<(), Refusal> {
    let typed_by_the_user = header("sec-fetch-site").is_none_or(|site| site == b"none");
    (typed_by_the_user && header("origin").is_none() && header("referer").is_none())
        .then_some(())
        .ok_or(Refusal::FromWebPage)
}

impl Route {
    /// Reads a request's method, path and query.
    pub fn parse(method: &str, path: &str, query: Option<&str>) -> Result<Self, Refusal> {
        let bad = |why: &dyn ToString| Refusal::BadRequest { reason: why.to_string() };
        let round = query
            .map(|query| query.strip_prefix("round=").and_then(|round| round.parse().ok()))
            .map(|round| round.ok_or_else(|| bad(&"the only query is `round=N`")))
            .transpose()?;
        let path = percent_decode_str(path).decode_utf8().map_err(|error| bad(&error))?;
        let under_version = path.strip_prefix("/v1/").ok_or(Refusal::UnknownRequest)?;
        let (resource, rest) = under_version.split_once('/').unwrap_or((under_version, ""));
        let path = || format!("/{rest}").parse::<GuestPath>().map_err(|error| bad(&error));
        let program = || rest.parse::<Name>().map_err(|error| bad(&error));
        match (method, resource, round) {
            ("GET", "status", None) if rest.is_empty() => Ok(Self::Status),
            ("GET", "list", _) => Ok(Self::List { path: path()?, round }),
            ("GET", "files", _) => Ok(Self::Get { path: path()?, round }),
            ("PUT", "files", None) => Ok(Self::Put { path: path()? }),
            ("POST", "runs", None) => Ok(Self::Exec { program: program()? }),
            ("GET", "runs", _) => Ok(Self::Run { program: program()?, round }),
            _ => Err(Refusal::UnknownRequest),
        }
    }

    /// The request's method.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Put { .. } => "PUT",
            Self::Exec { .. } => "POST",
            Self::Status | Self::List { .. } | Self::Get { .. } | Self::Run { .. } => "GET",
        }
    }

    /// The request's path and query.
    pub fn target(&self) -> String {
        let (resource, rest, round) = match self {
            Self::Status => ("status", "", None),
            Self::List { path, round } => ("list", path.as_str(), *round),
            Self::Get { path, round } => ("files", path.as_str(), *round),
            Self::Put { path } => ("files", path.as_str(), None),
            Self::Exec { program } => ("runs/", program.as_str(), None),
            Self::Run { program, round } => ("runs/", program.as_str(), *round),
        };
        let query = round.map(|round| format!("?round={round}")).unwrap_or_default();
        format!("/v1/{resource}{}{query}", utf8_percent_encode(rest, ESCAPED))
    }
}
