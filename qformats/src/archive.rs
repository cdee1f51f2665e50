//! Zip archives. The `zip` crate reads the directory; members are read here, because several must
//! be open at once and a stored one must be able to seek.

#[cfg(not(target_os = "unknown"))]
mod directory;
#[cfg(target_os = "unknown")]
mod directory {
    use super::*;

    pub(super) fn read<'a>(_: &Region<'a>, _: &Limits) -> Result<Vec<Member<'a>>> {
        Err(Error::unsupported(
            "zip archives, such as a .pt2 or a .npz, are not read in WebAssembly without WASI",
        ))
    }
}

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Seek, SeekFrom};

use flate2::read::DeflateDecoder;

use crate::region::Region;
use crate::{Error, Limits, Result};

pub(crate) fn is_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04") || head.starts_with(END_OF_DIRECTORY)
}

const END_OF_DIRECTORY: &[u8] = b"PK\x05\x06";

pub(crate) struct Archive<'a> {
    members: Vec<Member<'a>>,
    by_name: BTreeMap<String, usize>,
}

impl<'a> Archive<'a> {
    pub fn open(file: &Region<'a>, limits: &Limits) -> Result<Self> {
        let members = directory::read(file, limits)?;
        let by_name = members
            .iter()
            .enumerate()
            .map(|(index, member)| (member.name.clone(), index))
            .collect();
        Ok(Self { members, by_name })
    }

    pub fn members(&self) -> &[Member<'a>] {
        &self.members
    }

    pub fn get(&self, name: &str) -> Option<&Member<'a>> {
        self.by_name.get(name).map(|&index| &self.members[index])
    }

    pub fn require(&self, name: &str) -> Result<&Member<'a>> {
        self.get(name)
            .ok_or_else(|| Error::damaged(format!("{name} is missing from the archive")))
    }

    /// The folder, with its slash, that holds `name`: the archive's root or a folder in the root.
    pub fn folder_holding(&self, name: &str) -> Option<&str> {
        self.members
            .iter()
            .filter_map(|member| member.name.strip_suffix(name))
            .find(|folder| folder.is_empty() || folder.find('/') == Some(folder.len() - 1))
    }
}

#[derive(Clone)]
pub(crate) struct Member<'a> {
    pub name: String,
    pub len: u64,
    pub deflated: bool,
    packed: Region<'a>,
    /// Zero if there is none: PyTorch can be told not to compute it.
    crc: u32,
}

impl<'a> Member<'a> {
    /// A file outside any archive, to be read like a member.
    pub fn plain(file: Region<'a>) -> Self {
        Self {
            name: String::new(),
            len: file.len(),
            deflated: false,
            packed: file,
            crc: 0,
        }
    }

    /// The bytes that it takes in the file, which unlike `len` are more than a claim.
    pub fn packed_len(&self) -> u64 {
        self.packed.len()
    }

    pub fn reader(&self) -> MemberReader<'a> {
        let packed = self.packed.clone();
        let stream = if self.deflated {
            Stream::Deflated(Box::new(DeflateDecoder::new(packed)))
        } else {
            Stream::Stored(packed)
        };
        let crc = (self.crc != 0).then(crc32fast::Hasher::new);
        MemberReader {
            member: self.clone(),
            stream,
            position: 0,
            crc,
        }
    }

    /// All the bytes; the caller has held `len` against a limit.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = crate::region::reserved(self.len.min(self.packed.len()))?;
        self.reader().read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The bytes of a description: JSON or a pickle.
    pub fn header(&self, limits: &Limits) -> Result<Vec<u8>> {
        limits.check_header(self.len)?;
        self.bytes()
    }

    /// The member as a file of its own.
    pub fn region(&self, limits: &Limits) -> Result<Region<'a>> {
        if !self.deflated {
            return Ok(self.packed.clone());
        }
        limits.check_unpacked(self.len)?;
        Region::whole(Cursor::new(self.bytes()?))
    }
}

enum Stream<'a> {
    Stored(Region<'a>),
    Deflated(Box<DeflateDecoder<Region<'a>>>),
}

/// Reads a member, and checks its checksum on reaching the end with nothing skipped.
pub(crate) struct MemberReader<'a> {
    member: Member<'a>,
    stream: Stream<'a>,
    position: u64,
    crc: Option<crc32fast::Hasher>,
}

impl MemberReader<'_> {
    /// Going back in a compressed member starts it again.
    pub fn move_to(&mut self, target: u64) -> Result<()> {
        const READ_THROUGH: u64 = 4096;
        if target < self.position {
            *self = self.member.reader();
        }
        let gap = target - self.position;
        match &mut self.stream {
            Stream::Stored(region) if gap > READ_THROUGH => {
                self.position = region.seek(SeekFrom::Start(target))?;
                self.crc = None;
            }
            _ => drop(io::copy(&mut self.take(gap), &mut io::sink())?),
        }
        Ok(())
    }

    fn invalid(&self, problem: &str) -> io::Error {
        io::Error::new(
            io::ErrorKind::InvalidData,
            format!("{} {problem}", self.member.name),
        )
    }
}

impl Read for MemberReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self
            .member
            .len
            .saturating_sub(self.position)
            .min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let buffer = &mut buffer[..wanted];
        let outcome = match &mut self.stream {
            Stream::Stored(region) => region.read(buffer),
            Stream::Deflated(decoder) => decoder.read(buffer),
        };
        let count = match outcome {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                return Err(self.invalid("cannot be unpacked"));
            }
            other => other?,
        };
        self.position += count as u64;
        if let Some(crc) = &mut self.crc {
            crc.update(&buffer[..count]);
            if self.position == self.member.len && crc.clone().finalize() != self.member.crc {
                return Err(self.invalid("does not match its checksum"));
            }
        }
        Ok(count)
    }
}
