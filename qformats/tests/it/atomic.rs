use std::{fs, io};

use qformats::write_atomically;

use crate::support::assert_refused;

#[test]
fn a_failure_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("größe 1.bin");
    write_atomically(&path, |file| file.write_all(b"old")).unwrap();
    let failed = write_atomically(&path, |file| {
        file.write_all(&[0; 100_000])?;
        Err::<(), _>(io::Error::other("the disk is full"))
    });
    assert_refused(failed, &["größe 1.bin", "the disk is full"]);
    assert_eq!(fs::read(&path).unwrap(), b"old");
    write_atomically(&path, |file| file.write_all(b"new")).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"new");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn an_impossible_destination_is_named() {
    let folder = tempfile::tempdir().unwrap();
    assert_refused(
        write_atomically(folder.path(), |_| Ok(())),
        &["it is a folder"],
    );
    assert_refused(
        write_atomically(folder.path().join("no/file"), |_| Ok(())),
        &["folder does not exist"],
    );
}

#[cfg(unix)]
mod unix {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn permissions_are_ordinary_or_those_of_the_old_file() {
        let folder = tempfile::tempdir().unwrap();
        let [ordinary, ours] = ["ordinary", "ours"].map(|name| folder.path().join(name));
        let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        fs::write(&ordinary, "").unwrap();
        write_atomically(&ours, |_| Ok(())).unwrap();
        assert_eq!(mode(&ours), mode(&ordinary));
        fs::set_permissions(&ours, fs::Permissions::from_mode(0o640)).unwrap();
        write_atomically(&ours, |_| Ok(())).unwrap();
        assert_eq!(mode(&ours), 0o640);
    }

    #[test]
    fn a_link_stays_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        symlink("target", &link).unwrap();
        for content in ["dangling", "existing"] {
            write_atomically(&link, |file| file.write_all(content.as_bytes())).unwrap();
            assert!(link.is_symlink());
            assert_eq!(
                fs::read_to_string(folder.path().join("target")).unwrap(),
                content
            );
        }
    }

    #[test]
    fn a_descriptor_is_written_to_and_not_replaced() {
        let (mut reader, writer) = io::pipe().unwrap();
        write_atomically(format!("/dev/fd/{}", writer.as_raw_fd()), |file| {
            file.write_all(b"piped")
        })
        .unwrap();
        let mut received = [0; 5];
        reader.read_exact(&mut received).unwrap();
        assert_eq!(&received, b"piped");

        // As when a shell has redirected standard output.
        let mut redirected = tempfile::NamedTempFile::new().unwrap();
        redirected.write_all(b"first ").unwrap();
        write_atomically(format!("/dev/fd/{}", redirected.as_raw_fd()), |file| {
            file.write_all(b"second")
        })
        .unwrap();
        assert_eq!(fs::read(redirected.path()).unwrap(), b"first second");
    }
}
