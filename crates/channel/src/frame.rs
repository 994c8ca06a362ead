//! JSON behind its length, as 4 big-endian bytes.

use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::Error;

pub(crate) async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> Result<(), Error> {
    let json = serde_json::to_vec(message).expect("a message's maps have plain keys");
    let frame = [&(json.len() as u32).to_be_bytes(), json.as_slice()].concat();
    stream.write_all(&frame).await.map_err(Error::Exchange)?;
    stream.flush().await.map_err(Error::Exchange)
}

pub(crate) async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: u32,
) -> Result<T, Error> {
    let len = stream.read_u32().await.map_err(Error::Exchange)?;
    if len > limit {
        return Err(Error::Malformed);
    }
    // Room is made as bytes come, not on a stranger's word.
    let mut json = Vec::with_capacity(len.min(64 << 10) as usize);
    stream.take(len.into()).read_to_end(&mut json).await.map_err(Error::Exchange)?;
    serde_json::from_slice(&json).map_err(|_| Error::Malformed)
}
