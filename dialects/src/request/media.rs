//! Images, documents, sound and video. Only the ends of their base64 are ever decoded.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem;

use crate::json::Text;

/// A size is `None` where the request only points to the content.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Media {
    Image {
        size: Option<(u32, u32)>,
        low_detail: bool,
    },
    /// Pages.
    Document(Option<u32>),
    /// Seconds.
    Audio(Option<f64>),
    Video(Option<f64>),
    /// Bytes of a text file.
    Plain(usize),
}

/// Typical sizes, for content whose header does not tell.
const PAGE_BYTES: usize = 50_000;
const AUDIO_BYTES_PER_SECOND: u32 = 16_000;
const VIDEO_BYTES_PER_SECOND: f64 = 125_000.0;

impl Media {
    /// Base64 `data` of a MIME type, or content elsewhere if there is none.
    pub fn new(mime: &str, data: Option<Text>) -> Media {
        let data = data.map(|data| Encoded(data.raw));
        match (mime.split_once('/').unwrap_or((mime, "")), data) {
            (("image", _), _) => Media::Image { size: data.and_then(Encoded::image_size), low_detail: false },
            (("audio", _), _) => Media::Audio(data.map(Encoded::audio_seconds)),
            (("video", _), _) => Media::Video(data.map(|data| data.len() as f64 / VIDEO_BYTES_PER_SECOND)),
            (("text", _) | (_, "json" | "xml"), Some(data)) => Media::Plain(data.len()),
            _ => Media::Document(data.map(Encoded::pages)),
        }
    }

    /// A `data:` URL, a link or bare base64, which is of the type `assumed` unless it says otherwise.
    pub fn at(url: Text, assumed: &str) -> Media {
        let head = url.raw.get(..url.raw.floor_char_boundary(256)).unwrap_or_default();
        match head.strip_prefix("data:").and_then(|rest| rest.split_once(',')) {
            Some((label, _)) => {
                let data = url.raw.split_once(',').map(|(_, raw)| Text { raw, ..url });
                let label = Text { raw: label, ..url }.decode();
                let mime = label.split(';').next().filter(|mime| !mime.is_empty() && !mime.ends_with("octet-stream"));
                Media::new(mime.unwrap_or(assumed), data)
            }
            None => Media::new(assumed, (!head.is_empty() && !head.contains(':')).then_some(url)),
        }
    }

    pub fn with_detail(self, detail: &str) -> Media {
        match self {
            Media::Image { size, .. } => Media::Image { size, low_detail: detail == "low" },
            other => other,
        }
    }

    pub fn is_remote(self) -> bool {
        matches!(
            self,
            Media::Image { size: None, .. } | Media::Document(None) | Media::Audio(None) | Media::Video(None)
        )
    }
}

/// Base64 in either alphabet, as it stands in a JSON string.
#[derive(Clone, Copy)]
struct Encoded<'a>(&'a str);

impl Encoded<'_> {
    fn len(self) -> usize {
        self.0.len() / 4 * 3
    }

    /// Decodes `length` characters of the start, or of the end if `from` is not zero.
    fn decode(self, from: usize, length: usize) -> Vec<u8> {
        let raw = self.0.get(from..self.0.len().min(from + length)).unwrap_or_default();
        let text = Text { raw, escaped: raw.contains('\\') }.decode();
        let standard = |byte| match byte {
            b'-' => b'+',
            b'_' => b'/',
            other => other,
        };
        let mut letters: Vec<u8> = text.bytes().map(standard).collect();
        letters.retain(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/'));
        if from > 0 {
            // Escapes hide where a group of four begins, but the padded end is the end of one.
            let padding = text.len() - text.trim_end_matches('=').len();
            letters.drain(..((letters.len() + padding) % 4).min(letters.len()));
        }
        letters.truncate(letters.len() / 4 * 4);
        STANDARD_NO_PAD.decode(letters).unwrap_or_default()
    }

    fn image_size(self) -> Option<(u32, u32)> {
        // A JPEG's size comes after its metadata, which can hold a thumbnail.
        let mut lengths = [128, 2048, 32_768, 262_144].into_iter().take_while(|length| length / 16 < self.0.len());
        let size = lengths.find_map(|length| imagesize::blob_size(&self.decode(0, length)).ok())?;
        Some((size.width.try_into().ok()?, size.height.try_into().ok()?))
    }

    /// A PDF's page tree is usually near one of its ends, unless it is compressed.
    fn pages(self) -> u32 {
        const END: usize = 16_384;
        let tail = Some(self.0.len().saturating_sub(END)).filter(|from| *from > 0);
        let stated = [Some(0), tail].into_iter().flatten().filter_map(|from| page_count(&self.decode(from, END))).max();
        // No page is smaller than its own entry.
        stated.unwrap_or(self.len() / PAGE_BYTES).min(self.len() / 20).max(1) as u32
    }

    fn audio_seconds(self) -> f64 {
        let head = self.decode(0, 64);
        let wav_rate = || head.get(28..)?.first_chunk().map(|rate| u32::from_le_bytes(*rate));
        let rate = match *head.as_slice() {
            [b'R', b'I', b'F', b'F', ..] => wav_rate(),
            [0xff, version, rate, ..] if version & 0xe6 == 0xe2 => mp3_rate(version & 0x18 == 0x18, rate >> 4),
            _ => None,
        };
        self.len() as f64 / f64::from(rate.filter(|rate| *rate >= 1000).unwrap_or(AUDIO_BYTES_PER_SECOND))
    }
}

/// Bytes per second, from the header of a layer III frame.
fn mp3_rate(mpeg1: bool, index: u8) -> Option<u32> {
    const MPEG1: [u32; 15] = [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
    const MPEG2: [u32; 15] = [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
    (if mpeg1 { MPEG1 } else { MPEG2 }).get(usize::from(index)).map(|kilobits| kilobits * 125)
}

/// The `/N` of a linearised PDF, or the largest `/Count` in an object that has `/Kids`.
fn page_count(pdf: &[u8]) -> Option<usize> {
    let number_after = |object: &[u8], name: &str| {
        let rest = object.get(memmem::find(object, name.as_bytes())? + name.len()..)?.trim_ascii_start();
        str::from_utf8(rest.split(|byte| !byte.is_ascii_digit()).next()?).ok()?.parse().ok()
    };
    let mut start = 0;
    let objects = memmem::find_iter(pdf, "endobj").filter_map(|end| pdf.get(std::mem::replace(&mut start, end)..end));
    let count = |object| {
        let has = |name: &str| memmem::find(object, name.as_bytes());
        has("/Kids").and_then(|_| number_after(object, "/Count")).or_else(|| {
            has("/Linearized")?;
            number_after(object, "/N")
        })
    };
    objects.filter_map(count).max()
}
