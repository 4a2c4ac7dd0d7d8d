package shardflight;

import java.io.IOException;
import org.apache.lucene.codecs.StoredFieldsReader;
import org.apache.lucene.codecs.compressing.Decompressor;
import org.apache.lucene.store.DataInput;
import org.apache.lucene.store.IndexInput;
import org.apache.lucene.util.BytesRef;

/**
 * Stands in for the decompressor of the default codec's stored fields. A chunk of documents is a preamble and about
 * ten blocks, each of which may refer back to the preamble. Lucene decodes either the whole chunk, or the preamble and
 * a block anew for each document; this keeps its place, so that rising documents never cost a byte twice.
 */
final class Lz4Chunks extends Decompressor {
    private final Decompressor lucene;
    private final Lz4Window window = new Lz4Window();
    private boolean checked;
    private long chunkStart = -1;
    private int preamble;
    private int blockSize;
    /** Where in the file each block begins, and the last ends. */
    private long[] bounds = new long[0];
    private int blocks;
    private int openBlock;
    private byte[] joined = new byte[0];

    private Lz4Chunks(Decompressor lucene) {
        this.lucene = lucene;
    }

    /** False for any other codec. `reader` must be the caller's own clone, and make no merge instance afterwards. */
    static boolean install(StoredFieldsReader reader) {
        try {
            Object lucene = PrivateFields.get(reader, "decompressor");
            if (!lucene.getClass().getName().equals(Lucene.LZ4_DECOMPRESSOR)
                    || (int) PrivateFields.get(reader, "version") != Lucene.STORED_FIELDS_VERSION) {
                return false;
            }
            PrivateFields.set(reader, "decompressor", new Lz4Chunks((Decompressor) lucene));
            return true;
        } catch (ReflectiveOperationException | RuntimeException unexpected) {
            return false;
        }
    }

    /** `found` is good until the next call. */
    @Override
    public void decompress(DataInput input, int chunkSize, int offset, int length, BytesRef found) throws IOException {
        found.length = length;
        if (length == 0) {
            return;
        }
        IndexInput file = (IndexInput) input;
        if (file.getFilePointer() != chunkStart) {
            openChunk(file, chunkSize);
        }
        found.offset = reach(file, chunkSize, offset, length);
        found.bytes = window.bytes();
        if (found.offset + length > window.end()) {
            join(file, chunkSize, offset, length);
            found.offset = 0;
            found.bytes = joined;
        }
        if (!checked) {
            compareWithLucene(file, chunkSize, offset, found);
        }
        file.seek(bounds[blocks]); // a large document goes on in the next chunk
    }

    @Override
    public Decompressor clone() {
        return lucene.clone();
    }

    private void openChunk(IndexInput file, int chunkSize) throws IOException {
        long start = file.getFilePointer();
        chunkStart = -1;
        preamble = file.readVInt();
        blockSize = file.readVInt();
        if (preamble < 0 || preamble >= chunkSize || blockSize < 1 || blockSize > chunkSize) {
            throw new IOException("a chunk of stored fields has impossible sizes");
        }
        int packedPreamble = file.readVInt();
        blocks = (chunkSize - preamble - 1) / blockSize + 1;
        bounds = Bytes.growNoCopy(bounds, blocks + 1);
        for (int block = 1; block <= blocks; block++) {
            bounds[block] = file.readVInt();
        }
        bounds[0] = file.getFilePointer() + packedPreamble;
        for (int block = 1; block <= blocks; block++) {
            bounds[block] += bounds[block - 1];
        }
        window.makeRoom(preamble + blockSize);
        window.open(file, packedPreamble, 0, preamble);
        window.decodeUpTo(preamble);
        openBlock = -1;
        chunkStart = start;
    }

    /** Decodes as much of the range as lies in its first block, and returns where it begins in the window. */
    private int reach(IndexInput file, int chunkSize, int offset, int length) throws IOException {
        int block = Math.max(0, offset - preamble) / blockSize;
        int skipped = block * blockSize;
        if (block != openBlock) {
            file.seek(bounds[block]);
            int packed = (int) (bounds[block + 1] - bounds[block]);
            window.open(file, packed, preamble, Math.min(preamble + blockSize, chunkSize - skipped));
            openBlock = block;
        }
        window.decodeUpTo(Math.min(offset - skipped + length, window.end()));
        return offset - skipped;
    }

    private void join(IndexInput file, int chunkSize, int offset, int length) throws IOException {
        joined = Bytes.growNoCopy(joined, length);
        for (int done = 0; done < length; ) {
            int start = reach(file, chunkSize, offset + done, length - done);
            int taken = Math.min(length - done, window.end() - start);
            System.arraycopy(window.bytes(), start, joined, done, taken);
            done += taken;
        }
    }

    private void compareWithLucene(IndexInput file, int chunkSize, int offset, BytesRef found) throws IOException {
        BytesRef theirs = new BytesRef();
        file.seek(chunkStart);
        lucene.decompress(file, chunkSize, offset, found.length, theirs);
        if (!theirs.bytesEquals(found)) {
            throw new IOException("the stored fields are not laid out as their format says");
        }
        checked = true;
    }
}
