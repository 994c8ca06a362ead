//! A request that is understood means the same when it is written out again.

#![no_main]

use cloister_wire::Route;

fn parse(method: &str, target: &str) -> Option<Route> {
    let (path, query) =
        target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
    Route::parse(method, path, query).ok()
}

libfuzzer_sys::fuzz_target!(|target: &str| {
    for route in ["GET", "PUT", "POST"].into_iter().filter_map(|method| parse(method, target)) {
        assert_eq!(parse(route.method(), &route.target()), Some(route));
    }
});
