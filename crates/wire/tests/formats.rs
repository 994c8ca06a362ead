//! Requests and directory streams.

use std::collections::BTreeMap;

use cloister_policy::GuestPath;
use cloister_wire::{
    Route,
    archive::{self, Decoder, Error, Event},
};
use proptest::prelude::*;

type Tree = BTreeMap<GuestPath, Vec<u8>>;

fn record(path: &str, content: &[u8]) -> Vec<u8> {
    [
        &(path.len() as u16).to_be_bytes(),
        path.as_bytes(),
        &(content.len() as u64).to_be_bytes(),
        content,
    ]
    .concat()
}

fn decode(stream: &[u8], piece: usize) -> Result<Tree, Error> {
    let (mut decoder, mut tree) = (Decoder::new(&"/in/".parse().unwrap()), Tree::new());
    for mut piece in stream.chunks(piece) {
        while let Some(event) = decoder.next(&mut piece)? {
            match event {
                Event::Directory(path) | Event::File(path, _) => {
                    assert!(tree.insert(path, Vec::new()).is_none())
                }
                Event::Data(data) => tree.last_entry().unwrap().get_mut().extend(data),
            }
        }
    }
    decoder.finish().map(|()| tree)
}

fn stream_of(paths: &[&str]) -> Vec<u8> {
    paths.iter().flat_map(|path| record(path, b"")).chain(archive::END).collect()
}

/// Names that sort on both sides of the slash. Those of directories end in `d`.
fn trees() -> impl Strategy<Value = Tree> {
    proptest::collection::vec(
        ("([a.-]{0,2}d/){0,3}[a.-]{0,2}[df][0-1.]", proptest::collection::vec(any::<u8>(), 0..40)),
        0..12,
    )
    .prop_map(|files| {
        let mut tree = Tree::new();
        for (relative, content) in files {
            let path: GuestPath = format!("/in/{relative}").parse().unwrap();
            tree.extend(path.ancestors().skip(2).map(|directory| (directory, Vec::new())));
            tree.insert(path, content);
        }
        tree
    })
}

fn encode(tree: &Tree) -> Vec<u8> {
    let mut stream = Vec::new();
    for (path, content) in tree {
        archive::write_header(&mut stream, path, content.len() as u64);
        stream.extend(content);
    }
    [stream, archive::END.into()].concat()
}

#[test]
fn a_stream_cannot_name_anything_outside_its_directory() {
    for path in ["/in/../etc/passwd", "in/a", "/in//a", "/in/./a", "/in/a\0"] {
        assert_eq!(decode(&stream_of(&[path]), 9), Err(Error::InvalidPath), "{path}");
    }
    for paths in
        [&["/out/a"][..], &["/inner"], &["/in/"], &["/"], &["/in/a", "/j/"], &["/in/a", "/j"]]
    {
        assert!(matches!(decode(&stream_of(paths), 9), Err(Error::Misplaced(_))), "{paths:?}");
    }
}

#[test]
fn a_stream_must_be_a_tree() {
    for paths in [&["/in/a", "/in/a"][..], &["/in/b", "/in/a"], &["/in/a/b"], &["/in/a", "/in/a/b"]]
    {
        assert!(matches!(decode(&stream_of(paths), 9), Err(Error::Misplaced(_))), "{paths:?}");
    }
    assert!(matches!(
        decode(&stream_of(&["/in/a", "/in/a.b", "/in/a/"]), 9),
        Err(Error::FileAndDirectory(_))
    ));
    assert!(matches!(decode(&record("/in/a/", b"x"), 9), Err(Error::FileAndDirectory(_))));
    assert_eq!(decode(&[0, 0, 0], 9), Err(Error::TrailingBytes));
}

#[test]
fn the_openapi_file_describes_every_route() {
    let document: serde_json::Value =
        serde_json::from_str(include_str!("../../../docs/openapi.json")).unwrap();
    let mut described = Vec::new();
    for (template, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys().filter(|key| *key != "parameters") {
            let path = template.replace("{path}", "in/a").replace("{program}", "p");
            described.push(std::mem::discriminant(
                &Route::parse(&method.to_uppercase(), &path, None).unwrap(),
            ));
        }
    }
    assert_eq!(described.into_iter().collect::<std::collections::HashSet<_>>().len(), 6);
}

proptest! {
    #[test]
    fn a_tree_survives_any_split(tree in trees(), piece in 1usize..50) {
        let stream = encode(&tree);
        prop_assert_eq!(stream.len() as u64, archive::len(tree.iter().map(|(path, content)| (path, content.len() as u64))));
        prop_assert_eq!(decode(&stream, piece), Ok(tree));
    }

    #[test]
    fn a_cut_stream_is_never_whole(tree in trees(), cut: prop::sample::Index) {
        let stream = encode(&tree);
        prop_assert_eq!(decode(&stream[..cut.index(stream.len())], 7), Err(Error::Truncated));
    }

    #[test]
    fn a_damaged_stream_is_refused_or_means_what_it_says(tree in trees(), at: prop::sample::Index, byte: u8) {
        let mut stream = encode(&tree);
        let at = at.index(stream.len());
        stream[at] = byte;
        prop_assert!(decode(&stream, 7).map_or(true, |tree| encode(&tree) == stream));
    }

    #[test]
    fn a_route_survives_any_name(name in "[^/\0]{1,20}", round: Option<u32>) {
        let path: GuestPath = format!("/x{name}").parse().unwrap();
        for route in [Route::Get { path: path.clone(), round }, Route::List { path: path.to_directory(), round }, Route::Put { path }] {
            let target = route.target();
            prop_assert!(target.bytes().all(|byte| byte.is_ascii_graphic()));
            let (path, query) = target.split_once('?').map_or((&*target, None), |(path, query)| (path, Some(query)));
            prop_assert_eq!(Route::parse(route.method(), path, query), Ok(route));
        }
    }
}
