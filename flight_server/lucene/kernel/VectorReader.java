package shardflight;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.apache.lucene.index.LeafReader;

/** Float vectors from Lucene's vector files. */
record VectorReader(LeafReader leaf, String field) implements ColumnReader {
    /** The vector of a document, or null. Documents are asked for in ascending order. */
    interface Cursor {
        float[] at(int doc) throws IOException;
    }

    @Override
    public int read(int[] docs, int rows, int byteLimit, Values out) throws IOException {
        int size = Lucene.floatDimension(leaf.getFieldInfos().fieldInfo(field)) * Float.BYTES;
        if (rows > Math.max(1, byteLimit / size)) {
            return Math.max(1, byteLimit / size);
        }
        out.reset(rows, false);
        Cursor cursor = Lucene.vectors(leaf, field);
        for (int row = 0; row < rows; row++) {
            float[] vector = cursor.at(docs[row]);
            if (vector != null) {
                int start = out.reserve(size);
                ByteBuffer.wrap(out.bytes, start, size).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer().put(vector);
            }
            out.endRow(row);
        }
        return rows;
    }
}
