package shardflight;

import java.io.IOException;
import org.apache.lucene.store.IndexInput;

/** An input that passes on reads of whole arrays, which Lucene would otherwise make number by number. */
abstract class ArrayInput extends IndexInput {
    ArrayInput(String description) {
        super(description);
    }

    abstract IndexInput verified() throws IOException;

    @Override
    public void readInts(int[] target, int offset, int length) throws IOException {
        verified().readInts(target, offset, length);
    }

    @Override
    public void readLongs(long[] target, int offset, int length) throws IOException {
        verified().readLongs(target, offset, length);
    }

    @Override
    public void readFloats(float[] target, int offset, int length) throws IOException {
        verified().readFloats(target, offset, length);
    }
}
