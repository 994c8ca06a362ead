//! The store on a simulated disk: beside the tree in memory, through crashes, and under attack.

mod commits;
mod crashes;
mod forge;
mod format;
mod model;
mod rig;
mod space;
mod tampering;
