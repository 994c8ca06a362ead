//! Carries the bytes of a socket both ways, unless a browser sends them.

use cloister_wire::Refusal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, split};

use super::is_loopback;
use crate::Error;

const MAX_HEAD_LEN: usize = 64 << 10;

/// The service may speak first, so only what goes to it is held back.
pub(super) async fn carry(
    local: impl AsyncRead + AsyncWrite,
    service: impl AsyncRead + AsyncWrite,
    checks_host: bool,
) -> Result<(), Error> {
    let ((mut from_local, mut to_local), (mut from_service, mut to_service)) =
        (split(local), split(service));
    let up = async {
        let start = screen(&mut from_local, checks_host).await?;
        pass(&mut start.as_slice().chain(from_local), &mut to_service).await
    };
    tokio::try_join!(up, pass(&mut from_service, &mut to_local)).map(drop)
}

async fn pass(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<(), Error> {
    copy(from, to).await.map_err(Error::broken)?;
    // Whoever has hung up needs no goodbye.
    let _ = to.shutdown().await;
    Ok(())
}

/// Reads enough to tell that it is not a browser's request, which a page can aim at any port.
async fn screen(local: &mut (impl AsyncRead + Unpin), checks_host: bool) -> Result<Vec<u8>, Error> {
    let mut start = Vec::with_capacity(MAX_HEAD_LEN);
    while local.read_buf(&mut start).await.map_err(Error::broken)? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        let parsed = request.parse(&start);
        let has_target =
            request.method.is_some_and(|method| start.get(method.len() + 1) == Some(&b'/'));
        let is_browser = match parsed {
            Ok(httparse::Status::Partial) if has_target && start.len() < MAX_HEAD_LEN => continue,
            Ok(httparse::Status::Partial) => has_target,
            Err(_) => request.version.is_some(),
            Ok(httparse::Status::Complete(_)) => {
                request.headers.iter().any(|header| match &*header.name.to_ascii_lowercase() {
                    "host" => checks_host && !is_loopback(header.value),
                    name => matches!(name, "origin" | "referer" | "sec-fetch-site"),
                })
            }
        };
        return if is_browser { Err(Refusal::FromWebPage.into()) } else { Ok(start) };
    }
    Ok(start)
}
