//! A directory stream that is accepted stays under its root, and has one encoding.

#![no_main]

use cloister_policy::GuestPath;
use cloister_wire::archive::{self, Decoder, Error, Event};

fn transcode(stream: &[u8], piece: usize) -> Result<Vec<u8>, Error> {
    let root: GuestPath = "/a/".parse().unwrap();
    let (mut decoder, mut again) = (Decoder::new(&root), Vec::new());
    for mut piece in stream.chunks(piece) {
        while let Some(event) = decoder.next(&mut piece)? {
            let (path, size) = match event {
                Event::Directory(path) => (path, 0),
                Event::File(path, size) => (path, size),
                Event::Data(data) => {
                    again.extend(data);
                    continue;
                }
            };
            assert!(root.covers(&path) && path.parts().all(|part| part != ".."));
            archive::write_header(&mut again, &path, size);
        }
    }
    decoder.finish().map(|()| [again, archive::END.into()].concat())
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let whole = transcode(stream, usize::MAX);
    assert_eq!(whole, transcode(stream, 3));
    assert!(whole.is_err() || whole.as_deref() == Ok(stream));
});
