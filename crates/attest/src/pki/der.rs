//! The little DER that has to be written rather than read.

/// Whether `der` is exactly the signed part, a copy of its algorithm and the signature. The parser
/// lets much of that framing vary, and no signature covers it.
pub(super) fn is_framed(der: &[u8], signed: &[u8], signature: &[u8]) -> bool {
    let content =
        (2..6).filter_map(|len| der.get(len..)).find(|content| element(0x30, content) == der);
    let bit_string = element(0x03, &[&[0], signature].concat());
    let algorithm =
        content.and_then(|content| content.strip_prefix(signed)?.strip_suffix(&bit_string[..]));
    algorithm.is_some_and(|algorithm| {
        !algorithm.is_empty() && signed.windows(algorithm.len()).take(64).any(|it| it == algorithm)
    })
}

/// A sequence of unsigned big-endian numbers, as an ECDSA signature is.
pub(crate) fn integers(numbers: &[&[u8]]) -> Vec<u8> {
    let integer = |number: &&[u8]| {
        let digits = &number[number.iter().take_while(|byte| **byte == 0).count()..];
        let sign: &[u8] =
            if digits.first().is_none_or(|first| *first >= 0x80) { &[0] } else { &[] };
        element(0x02, &[sign, digits].concat())
    };
    element(0x30, &numbers.iter().flat_map(integer).collect::<Vec<_>>())
}

fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    let len = content.len();
    let digits = &len.to_be_bytes()[len.leading_zeros() as usize / 8..];
    match len {
        ..128 => [&[tag, len as u8], content].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], digits, content].concat(),
    }
}
