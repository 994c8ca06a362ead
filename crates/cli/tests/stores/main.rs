//! Stores, through the real commands: with a key file, with the authority and with a platform.

#![cfg(target_os = "linux")]

mod frozen;
mod grants;
mod key_file;
mod kills;
mod restarts;
mod rollback;
mod site;
mod upgrades;
#[path = "../cli/world.rs"]
mod world;
