//! The sidecar over real sockets, on real stores.

#![cfg(test)]

mod access;
mod fixtures;
mod history;
mod quota;
mod servers;
mod standbys;
mod stores;
