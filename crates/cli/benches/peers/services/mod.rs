//! Services, beside `wasmtime serve`, nginx and curl, and native modules beside Wasm.

mod download;
mod inbound;
mod load;
mod modules;
mod nginx;

use crate::Part;

pub(crate) const PARTS: &[Part] = &[
    ("requests", inbound::requests),
    ("connections", inbound::connections),
    ("idle", inbound::idle),
    ("download", download::measure),
    ("aes", modules::aes_gcm),
    ("onnx", modules::onnx),
];
