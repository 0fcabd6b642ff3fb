//! From lines of text to an `.npy` file, in memory that does not grow with their number.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use knok_run_runtime::write_atomically;
use npyz::{WriteOptions, WriterBuilder};

use super::Embedder;
use crate::{Error, Result, RunOptions};

/// So many lines, or bytes of them, are sorted by length together. A line may be that long too.
const WINDOW_LINES: usize = 4096;
const WINDOW_BYTES: usize = 2 << 20;

/// How far [`Embedder::embed_lines`] has come.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Tally {
    /// The texts that have their vectors.
    pub texts: usize,
    /// How many of them were cut.
    pub truncated: usize,
    /// About how many bytes of the input they are.
    pub bytes: u64,
}

impl Embedder {
    /// Writes a row of the `.npy` file `output` for each line of `input`, an empty one too. The file appears
    /// only when it is whole.
    ///
    /// The lines are UTF-8, or UTF-16 with a byte order mark. `bounds` applies to each batch.
    pub fn embed_lines(
        &self,
        input: impl Read,
        output: &Path,
        bounds: &RunOptions,
        mut on_progress: impl FnMut(&Tally),
    ) -> Result<Tally> {
        let unwritable = || Error::file("write", output);
        // The header needs the number of rows. The system's temporary folder may be in memory.
        let spool = match output.metadata() {
            Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if !found.is_file() => tempfile::tempfile(),
            _ => tempfile::tempfile_in(output.with_file_name(".")),
        };
        let mut spool = BufWriter::new(spool.map_err(unwritable())?);
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let (mut input, mut tally) = (BufReader::new(decoded), Tally::default());
        loop {
            let (lines, bytes) = window(&mut input, tally.texts)?;
            if lines.is_empty() {
                break;
            }
            let (mut interim, share) = (tally, bytes / lines.len() as u64);
            let embeddings = self.embed_in_batches(&lines, bounds, &mut |texts| {
                (interim.texts, interim.bytes) =
                    (interim.texts + texts, interim.bytes + share * texts as u64);
                on_progress(&interim);
            })?;
            spool.write_all(embeddings.vectors.as_bytes()).map_err(unwritable())?;
            tally.texts += lines.len();
            tally.truncated += embeddings.truncated;
            tally.bytes += bytes;
        }
        let write = |out: &mut dyn Write| {
            let mut spool = spool.into_inner()?;
            spool.rewind()?;
            let shape = [tally.texts, self.width].map(|size| size as u64);
            let mut npy =
                WriteOptions::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
            let (mut rows, mut row) = (BufReader::new(spool), vec![[0; 4]; self.width]);
            for _ in 0..tally.texts {
                rows.read_exact(row.as_flattened_mut())?;
                npy.extend(row.iter().map(|&bytes| f32::from_le_bytes(bytes)))?;
            }
            npy.finish()
        };
        write_atomically(output, write).map_err(unwritable())?;
        Ok(tally)
    }
}

/// The next lines without their ends, and their bytes. `before` lines have been read.
fn window(input: &mut impl BufRead, before: usize) -> Result<(Vec<String>, u64)> {
    let (mut lines, mut bytes) = (Vec::new(), 0);
    while lines.len() < WINDOW_LINES && bytes < WINDOW_BYTES {
        let (mut line, number) = (Vec::new(), before + lines.len() + 1);
        let fault = |cause: String| Error::Text(format!("cannot read line {number}: {cause}"));
        let read = input.take(WINDOW_BYTES as u64 + 1).read_until(b'\n', &mut line);
        match read.map_err(|cause| fault(cause.to_string()))? {
            0 => break,
            length if length > WINDOW_BYTES => {
                return Err(fault("it is past the limit of 2 MB".to_owned()));
            }
            length => bytes += length,
        }
        // UTF-16 with no mark would pass for UTF-8.
        let line = String::from_utf8(line).ok().filter(|line| !line.contains('\0'));
        let line = line.ok_or_else(|| fault("it is not UTF-8 text".to_owned()))?;
        let line = line.trim_end_matches(['\n', '\r']);
        if lines.is_empty()
            && before == 0
            && line.contains('\r')
            && input.fill_buf().is_ok_and(<[u8]>::is_empty)
        {
            return Err(fault(
                "its lines end in carriage returns alone: save it with line feeds".to_owned(),
            ));
        }
        lines.push(line.to_owned());
    }
    Ok((lines, bytes as u64))
}
