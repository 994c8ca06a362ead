//! Keeps what a program has written to its stores when the run is interrupted, as a directory would.

use std::{io, sync::Arc};

use cloister_store::Store;

/// From now on, SIGINT and SIGTERM sync `stores` before they end the process.
#[cfg(unix)]
pub(super) fn sync_on_signal(stores: Vec<Arc<Store>>) -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signal, stores) = (runtime.block_on(async { signal(kind) })?, stores.clone());
        runtime.spawn(async move {
            signal.recv().await;
            stores.iter().for_each(|store| _ = store.sync());
            std::process::exit(128 + kind.as_raw_value());
        });
    }
    std::thread::Builder::new()
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .map(drop)
}

/// Elsewhere an interrupted run keeps what has been committed.
#[cfg(not(unix))]
pub(super) fn sync_on_signal(_: Vec<Arc<Store>>) -> io::Result<()> {
    Ok(())
}
