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
    public void readLELongs(long[] target, int offset, int length) throws IOException {
        verified().readLELongs(target, offset, length);
    }
}
