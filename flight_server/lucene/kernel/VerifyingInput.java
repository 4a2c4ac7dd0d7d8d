package shardflight;

import java.io.IOException;
import org.apache.lucene.store.IndexInput;
import org.apache.lucene.store.RandomAccessInput;

/**
 * An input that verifies its file at the first read. Once that is done, its clones and slices are Lucene's own, so that
 * later reads pay nothing. Lucene reads through those, and only keeps what it made while it was opening the segment.
 */
class VerifyingInput extends ArrayInput implements RandomAccessInput {
    private final IndexInput in;
    private final CheckedFile.Member member;
    private RandomAccessInput random;

    private VerifyingInput(IndexInput in, CheckedFile.Member member) {
        super(in.toString());
        this.in = in;
        this.member = member;
    }

    /** The input for a whole file. `closed` runs when it is closed. */
    static IndexInput of(IndexInput in, CheckedFile file, String name, Runnable closed) {
        return new VerifyingInput(in, file.new Member(name, in)) {
            @Override
            public IndexInput slice(String description, long offset, long length) throws IOException {
                if (!name.endsWith(".cfs")) {
                    return super.slice(description, offset, length);
                }
                // Each member has a checksum of its own, so doc values can be read without the stored fields.
                IndexInput slice = in.slice(description, offset, length);
                return new VerifyingInput(slice, file.new Member(offset + "+" + length, slice));
            }

            @Override
            public void close() throws IOException {
                closed.run();
                super.close();
            }
        };
    }

    @Override
    public IndexInput clone() {
        return guarded(in.clone());
    }

    @Override
    public IndexInput slice(String description, long offset, long length) throws IOException {
        return guarded(in.slice(description, offset, length));
    }

    private IndexInput guarded(IndexInput own) {
        return !VerifyingDirectory.isOpening() && member.isKnownIntact() ? own : new VerifyingInput(own, member);
    }

    @Override
    final IndexInput verified() throws IOException {
        if (!member.isVerified() && !VerifyingDirectory.isOpening()) {
            member.verify();
        }
        return in;
    }

    private RandomAccessInput verifiedRandom() throws IOException {
        verified();
        if (random == null) {
            random = in instanceof RandomAccessInput itself ? itself : in.randomAccessSlice(0, in.length());
        }
        return random;
    }

    @Override
    public void close() throws IOException {
        in.close();
    }

    @Override
    public long length() {
        return in.length();
    }

    @Override
    public long getFilePointer() {
        return in.getFilePointer();
    }

    @Override
    public void seek(long position) throws IOException {
        in.seek(position);
    }

    @Override
    public byte readByte() throws IOException {
        return verified().readByte();
    }

    @Override
    public short readShort() throws IOException {
        return verified().readShort();
    }

    @Override
    public int readInt() throws IOException {
        return verified().readInt();
    }

    @Override
    public long readLong() throws IOException {
        return verified().readLong();
    }

    @Override
    public int readVInt() throws IOException {
        return verified().readVInt();
    }

    @Override
    public long readVLong() throws IOException {
        return verified().readVLong();
    }

    @Override
    public void readBytes(byte[] target, int offset, int length) throws IOException {
        verified().readBytes(target, offset, length);
    }

    @Override
    public byte readByte(long position) throws IOException {
        return verifiedRandom().readByte(position);
    }

    @Override
    public short readShort(long position) throws IOException {
        return verifiedRandom().readShort(position);
    }

    @Override
    public int readInt(long position) throws IOException {
        return verifiedRandom().readInt(position);
    }

    @Override
    public long readLong(long position) throws IOException {
        return verifiedRandom().readLong(position);
    }

    /** Overrides a method of RandomAccessInput that Lucene 8 and 9 lack, and that would read byte by byte. */
    public void readBytes(long position, byte[] target, int offset, int length) throws IOException {
        IndexInput own = verified().clone();
        own.seek(position);
        own.readBytes(target, offset, length);
    }
}
