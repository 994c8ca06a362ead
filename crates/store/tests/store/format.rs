//! The documented format opens, and nothing that someone with the key writes makes a reader panic.

use proptest::prelude::*;

use crate::forge::{read_forged, sample};

#[test]
fn a_store_that_follows_the_specification_opens() {
    let [node, record] = sample();
    assert_eq!(read_forged(&node, &record).unwrap(), ["a", "b"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases * 16, ..ProptestConfig::default() })]

    #[test]
    fn a_forged_store_gives_plain_names_or_an_error(changes in proptest::collection::vec((0..2_usize, any::<prop::sample::Index>(), prop_oneof![0..4_u8, Just(b'/'), any::<u8>()]), 1..6)) {
        let mut parts = sample();
        for (part, index, byte) in changes {
            *index.get_mut(&mut parts[part]) = byte;
        }
        for name in read_forged(&parts[0], &parts[1]).unwrap_or_default() {
            prop_assert!(!name.is_empty() && !name.contains(['/', '\0']));
        }
    }
}
