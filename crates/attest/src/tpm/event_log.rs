//! Replays an event log, from section 10 of the TCG PC Client Platform Firmware Profile.

use std::collections::BTreeMap;

use super::quote;
use crate::{Malformed, Reader, pki::Hash};

const EV_NO_ACTION: u32 = 3;
const ALG_SHA1: u16 = 4;

/// The values that the events leave in one bank's PCRs, and how many events there are.
pub(super) fn replay(log: &[u8], bank: Hash) -> Result<(BTreeMap<u32, Vec<u8>>, usize), Malformed> {
    let (mut input, mut pcrs, mut count) = (Reader(log), BTreeMap::new(), 0);
    // The first event has the old form. If it lists digest sizes, the others have the new one.
    let mut sizes: Option<BTreeMap<u16, u16>> = None;
    let mut locality = 0;
    // Firmware hands over its whole buffer, of which the rest is blank.
    let blank = [0, 0xff].map(|blank| log.iter().rev().take_while(|byte| **byte == blank).count());
    while input.0.len() > blank[0].max(blank[1]) {
        let (pcr, kind) = (input.u32_le()?, input.u32_le()?);
        let digests = match &sizes {
            None => vec![(ALG_SHA1, input.bytes(20)?)],
            Some(sizes) => digests(&mut input, sizes)?,
        };
        let data = input.sized_le()?;
        count += 1;

        if kind != EV_NO_ACTION {
            let digest =
                digests.into_iter().find(|(algorithm, _)| quote::hash(*algorithm) == Ok(bank));
            let (_, digest) =
                digest.ok_or(Malformed("its event log lacks the bank that was quoted"))?;
            let value: &mut Vec<u8> = pcrs.entry(pcr).or_insert_with(|| {
                [vec![0; bank.len() - 1], vec![if pcr == 0 { locality } else { 0 }]].concat()
            });
            *value = bank.of(&[value, digest].concat());
        } else if let Some(header) = data.strip_prefix(b"Spec ID Event03\0").filter(|_| count == 1)
        {
            sizes = Some(digest_sizes(Reader(header))?);
        } else if let Some([started_at]) = data.strip_prefix(b"StartupLocality\0") {
            locality = *started_at;
        }
    }
    Ok((pcrs, count))
}

fn digest_sizes(mut header: Reader<'_>) -> Result<BTreeMap<u16, u16>, Malformed> {
    let _class_and_version = header.bytes(8)?;
    (0..header.u32_le()?).map(|_| Ok((header.u16_le()?, header.u16_le()?))).collect()
}

fn digests<'a>(
    input: &mut Reader<'a>,
    sizes: &BTreeMap<u16, u16>,
) -> Result<Vec<(u16, &'a [u8])>, Malformed> {
    let mut digests = Vec::new();
    for _ in 0..input.u32_le()? {
        let algorithm = input.u16_le()?;
        let size = sizes
            .get(&algorithm)
            .ok_or(Malformed("its event log uses a hash that it does not declare"))?;
        digests.push((algorithm, input.bytes((*size).into())?));
    }
    Ok(digests)
}
